"""What must hold of any source. Seeded, so that a failure is the same on every machine."""

import io
import tokenize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memkernel.identity.code import fingerprint, pattern, template, tokens
from memkernel.knowledge import playbook

quick = settings(derandomize=True, database=None, deadline=None, max_examples=100)
OPERANDS = st.sampled_from(["x", "y1", "2", "1.5f", '"a // b"', '"/* # \\" */"', "'#'", "f"])
SIGNS = st.sampled_from(["+", "-", "*", "/", "<<", "<=", "==", "&", ",", "="])
WORDS = st.lists(st.tuples(OPERANDS, SIGNS), min_size=1, max_size=6).map(
    lambda pairs: [word for pair in pairs for word in pair][:-1]
)
PIECES = ["'", '"', '"""', ";", "#", "if ", "else", "//", "/*", "(", "}", " ", "é", "x", "@"]
REMARKS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join).filter(lambda r: "*/" not in r)
C_GAPS = st.sampled_from([" ", "\t", "\n  ", "\r\n", " \\\n"]) | REMARKS.flatmap(
    lambda remark: st.sampled_from([f" /* {remark} */ ", f" //{remark}\n"])
)
PYTHON_GAPS = st.sampled_from([" ", "\t", "\n", "\r\n"]) | REMARKS.map(lambda text: f" #{text}\n")


def in_c(words, gap=" "):
    return f"void run() {{ f({gap.join(words)}{gap}); }}"


def in_python(words, gap=" ", margin="    "):
    return f"def run():\n{margin}return f({gap.join(words)}{gap})\n"


@quick
@given(WORDS, C_GAPS, PYTHON_GAPS, st.sampled_from(["\t", "  "]))
def test_comments_and_layout_are_no_part_of_code(words, c_gap, python_gap, margin):
    assert tokens(in_c(words, c_gap))[7:-3] == tuple(words)
    assert fingerprint(in_python(words, python_gap, margin)) == fingerprint(in_python(words))


@quick
@given(WORDS, WORDS, st.sampled_from([in_c, in_python]))
def test_other_words_are_other_code(one, other, write):
    assert (fingerprint(write(one)) == fingerprint(write(other))) == (one == other)


@quick
@given(WORDS, st.sampled_from([in_c, in_python]))
def test_a_template_ignores_numbers_and_a_pattern_ignores_names(words, write):
    resized = ["64" if word == "2" else word for word in words]
    assert template(write(resized)) == template(write(words)) != template(write([*words, "+ z"]))
    assert fingerprint(write(resized), {"2", "64"}) == fingerprint(write(words), {"2", "64"})
    sums = [f"s = a[i] + {word};" for word in ("b[i]", f"b[i] * g({' '.join(words)})")]
    renamed = [side.replace("a[i]", "c[i]").replace("[i]", "[k]") for side in sums]
    assert pattern(*sums) == pattern(*renamed) != pattern(*reversed(sums))


@quick
@given(st.lists(st.sampled_from([*PIECES, "\n", "\\", "\0", "\ud800", "def f("])).map("".join))
def test_any_text_has_a_fingerprint_that_a_final_blank_line_leaves_alone(text):
    assert all(tokens(text)) and len(template(text)) == 32
    if not {*"'\"\\"} & {*text}:
        assert fingerprint(f"{text}\n\n") == fingerprint(text)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("if a:\n    b()\n    c()\n", "if a:\n    b()\nc()\n"),
        ("#define F(x) x\nint a;", "#define F (x) x\nint a;"),
        ("#define A 1\nint a;", "#define A 1 int a;"),
        ("#pragma unroll 2", "#pragma unroll 4"),
        ("a = b++ + c;", "a = b + ++c;"),
        ("def f(): return n // 2", "def f(): return n // 4"),
        (
            'import a\nS = """void f() {\n#pragma omp simd\nx; }"""',
            'import a\nS = """void f() {x; }"""',
        ),
    ],
)
def test_what_only_looks_like_layout_or_a_comment_counts(one, other):
    assert fingerprint(one) != fingerprint(other)


def test_names_are_those_that_python_reads():
    sources = [one.after for one in playbook.lessons().values() if one.language == "triton"]
    assert len(sources) > 10
    for source in sources:
        theirs = tokenize.generate_tokens(io.StringIO(source).readline)
        names = [token.string for token in theirs if token.type == tokenize.NAME]
        assert [word for word in tokens(source) if word.isidentifier()] == names
