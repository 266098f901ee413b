import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from memkernel.code import rewrite
from memkernel.code.generalise import generalise
from memkernel.records import Kernel


def c(statement, top=""):
    loop = f"    for (int i = 0; i < n; i++) {{\n        {statement}\n    }}\n"
    return f"#include <math.h>\n{top}\nvoid f(float *x, float *y, int n) {{\n{loop}}}\n"


def triton(value):
    return f"@triton.jit\ndef f(x, y):\n    v = tl.load(x)\n    tl.store(y, {value})\n"


def replayed(before, after, other, language="c"):
    steps = generalise(before, after, language)
    found = rewrite.apply(steps, Kernel(source=other, language=language))
    return found and found.source


@pytest.mark.parametrize(
    ("before", "after", "other", "expected"),
    [
        ("powf(x[i], 2)", "x[i] * x[i]", "1 / powf(a + b, 2.0f)", "1 / ((a + b) * (a + b))"),
        ("powf(x[i], 2)", "x[i] * x[i]", "powf(a, 3)", None),
        ("exp(x[i])", "expf(x[i])", "2 * exp(-t)", "2 * expf(-t)"),
        ("expf(x[i]) * expf(y[i])", "expf(x[i] + y[i])", "expf(p) * expf(q)", "expf(p + q)"),
        ("x[i] / 8.0f", "x[i] * 0.125f", "s / 8", "s * 0.125f"),
    ],
)
def test_an_expression_is_replayed_with_other_operands(before, after, other, expected):
    before, after, other = (c(f"y[i] = {text};") for text in (before, after, other))
    assert replayed(before, after, other) == (expected and c(f"y[i] = {expected};"))


def test_a_new_helper_comes_along():
    helper = "static inline float soft(float v) { return v / (1 + fabsf(v)); }"
    found = replayed(
        c("y[i] = tanhf(x[i]);"), c("y[i] = soft(x[i]);", helper), c("*y += tanhf(2);")
    )
    assert "*y += soft(2);" in found and found.count(helper) == 1


def test_a_statement_is_replayed():
    before, after = c("if (x[i] < 0) x[i] = 0;"), c("x[i] = fmaxf(x[i], 0);")
    assert replayed(before, after, c("if (y[n] < 0) y[n] = 0;")) == c("y[n] = fmaxf(y[n], 0);")


def test_a_loop_is_replayed_however_it_is_braced():
    before, after = c("while (x[i] > 1) { x[i] -= 1; }"), c("x[i] -= floorf(x[i]);")
    assert replayed(before, after, c("while (t > 1) t -= 1;")) == c("t -= floorf(t);")
    before, after = c("for (int k = 0; k < n; k++) y[k] = 0;"), c("bzero(y, 4 * n);")
    other = c("for (int j = 0; j < 9; ++j) { x[j] = 0; }")
    assert replayed(before, after, other) == c("bzero(x, 4 * 9);")


def test_several_statements_stay_under_their_branch():
    before, after = c("*y = expf(*x) / (1 + expf(*x));"), c("float e = expf(*x); *y = e / (1 + e);")
    found = replayed(before, after, c("if (n) t = expf(u) / (1 + expf(u));"))
    assert "if (n) { float e = expf(u); t = e / (1 + e); }" in " ".join(found.split())


def test_triton_is_replayed():
    before, after = triton("1 / (1 + tl.exp(-v))"), triton("tl.sigmoid(v)")
    found = replayed(before, after, triton("v * (1.0 / (1.0 + tl.exp(-w)))"), "triton")
    assert found == triton("v * (tl.sigmoid(w))")


@pytest.mark.parametrize(
    "after",
    [
        c("y[i] = x[i] + 1;")
        .replace("i = 0; i < n; i++", "k = 0; k < n; k++")
        .replace("[i]", "[k]"),
        c("y[i] = x[i] + bias;"),
        c("y[i] = x[i] + 1; // A comment."),
    ],
)
def test_renames_and_changes_that_need_more_variables_are_not_lessons(after):
    assert generalise(c("y[i] = x[i] + 1;"), after, "c") == ()


VALUES = st.recursive(
    st.sampled_from(["x[i]", "y[i]", "n", "2", "0.5f"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*/"), inner)
        | st.builds("{}({})".format, st.sampled_from(["expf", "sqrtf"]), inner)
    ),
    max_leaves=5,
)


@seed(0)
@settings(max_examples=150, deadline=None, database=None)
@given(VALUES, VALUES)
def test_a_learned_rewrite_computes_what_its_example_did(old, new):
    def value(source):
        text = source.partition("*y = ")[2].partition(";")[0].replace("0.5f", "0.5")
        names = {"x": [3.1], "y": [1.7], "i": 0, "n": 5.3, "expf": lambda v: v * v + 7}
        try:
            return eval(text, names | {"sqrtf": lambda v: 3 * v + 11})
        except ZeroDivisionError:
            return None

    before, after = c(f"*y = {old};"), c(f"*y = {new};")
    if found := replayed(before, after, before):
        assert value(found) == pytest.approx(value(after))
    assert replayed(before, before, before) is None
