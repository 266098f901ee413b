"""A race can pass every test of a kernel, so the proof of independence is tested directly."""

from itertools import product

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from memkernel.code.loops.dependence import is_independent
from memkernel.code.loops.program import Program
from memkernel.code.loops.reduction import carried

HEAD = """
#define MAX(a, b) ((a) > (b) ? (a) : (b))
float total, *shared;
float twice(float v) { return 2 * v; }
float counted(float v) { total += v; return v; }
void f(float *x, float *y, long *at, float z[][8], long n, long m) {
    float s = 0, t = 0, scratch[8], *p = y, *next = y + 1;
    long k = 0;
"""


def outer(body):
    program = Program(f"{HEAD}for (long i = 0; i < n; i++) {{ {body} }}\n}}")
    return program, program.loops[0]


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = twice(x[i + 1]) + x[at[i]];",
        "y[2 * i] = 0; y[2 * i + 1] = 1;",
        "for (long j = 0; j < m; j++) y[i * m + j] += x[j];",
        "for (long j = 0; j < m; j++) y[j * n + i] += x[j];",
        "float *row = y + i * m; for (int j = 1; j < m; j++) row[j] += row[j - 1];",
        "float own[8]; for (int j = 0; j < 8; j++) own[j] = x[j]; y[i] = own[at[i]];",
        "for (int j = 0; j < 8; j++) z[i][j] = 0;",
        "*(y + i) = 1; s += x[i]; t = MAX(t, x[i]);",
    ],
)
def test_independent_loops(body):
    assert is_independent(*outer(body))


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = y[i - 1];",
        "y[i] = next[i];",
        "y[0] += x[i];",
        "*y += x[i];",
        "y[at[i]] += 1;",
        "y[i / 2] += x[i];",
        "long half = i / 2; y[half] += x[i];",
        "y[k++] = x[i];",
        "*p++ = x[i];",
        "s += x[i]; y[i] = s;",
        "t = x[i]; y[i] = t;",
        "s = 0.9f * s + x[i];",
        "if (x[i] > s) { s = x[i]; k = i; }",
        "if (x[i] > s) s = y[i];",
        "for (int j = 0; j < 8; j++) scratch[j] = x[i]; y[i] = scratch[0];",
        "for (long j = 0; j < m; j++) y[i + j] += x[j];",
        "for (long j = 0; j <= m; j++) y[i * m + j] += x[j];",
        "for (long j = 0; j < n; j++) y[i * n + j] = y[j * n + i];",
        "for (long j = 0; j < 9; j++) y[i * 8 + j] += 1;",
        "for (long j = 0; j < m; j++) { long o = j; o += 1; y[i * m + o] += 1; }",
        "for (long i = 0; i < m; i++) y[i] += 1;",
        "float *row = i % 2 ? x : y; row[0] = 1;",
        "static float last; y[i] = last; last = x[i];",
        "y[i] = counted(x[i]);",
        "y[i] = rand();",
        "if (x[i] < 0) break; y[i] = 1;",
        "y[i] = 1; n--;",
        "undeclared = x[i];",
    ],
)
def test_loops_that_would_race(body):
    assert not is_independent(*outer(body))


@pytest.mark.parametrize(
    ("body", "operator"),
    [
        ("s -= x[i];", "+"),
        ("s = x[i] + s;", "+"),
        ("s = fminf(x[i], s);", "min"),
        ("if (s < x[i]) { s = x[i]; }", "max"),
        ("float v = x[i]; s = v < s || isnan(v) ? v : s;", "min_nan"),
        ("s += x[i]; s *= x[i];", None),
    ],
)
def test_reductions_are_recognised_however_spelt(body, operator):
    assert list(carried(*outer(body)).values()) == [operator]


@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@example(((0, 3, 2), (0, 2, 1), (0, 2, 1)), (1, 3, 1), 0)  # The last window overhangs.
@given(
    st.tuples(*[st.tuples(st.integers(0, 1), st.integers(2, 4), st.integers(1, 2))] * 3),
    st.tuples(*[st.sampled_from([-1, 0, 1, 2, 3, 4, 6, 8, 12, 16])] * 3),
    st.sampled_from([0, 0, 0, 1, -1, 2, 4]),
)
def test_a_proof_of_independence_agrees_with_enumeration(ranges, strides, shift):
    index = " + ".join(f"{name} * ({n})" for name, n in zip("ijk", strides, strict=True))
    index = index.replace("(-1)", "(0 - 1)")
    nest = "".join(
        f"for (int {name} = {first}; {name} < {stop}; {name} += {step}) {{"
        for name, (first, stop, step) in zip("ijk", ranges, strict=True)
    )
    program = Program(
        f"void f(float *y) {{ {nest} y[{index}] = y[{index} + 4 - {4 - shift}]; }}}}}}}}"
    )
    touched = [
        (point[0], sum(a * b for a, b in zip(point, strides, strict=True)))
        for point in product(*(range(*bounds) for bounds in ranges))
    ]
    races = any(i != j and a in (b, b + shift) for (i, a), (j, b) in product(touched, touched))
    assert not (races and is_independent(program, program.loops[0]))
