"""The engine, on C as people write it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memkernel.code import rewrite
from memkernel.code.source import read_kernel, with_params
from memkernel.identity.code import fingerprint

SOFTMAX = """void f(const float *x, float *y, long n) {
\tsize_t i, j;
\tfloat m, sum;
\tfor (i = 0; i < n; ++i) {
\t\tconst float *row = &x[i * n];
\t\tfloat *out = y + i * n;
\t\tm = row[0];  // the largest
\t\tfor (j = 1; j < n; j++) if (row[j] > m) m = row[j];
\t\tsum = 0;
\t\tfor (j = 0; j < n; j++)
\t\t\tsum = sum + exp(row[j] - m);
\t\tfor (j = 0; j < n; j++) out[j] = exp(row[j] - m) / sum;
\t}
}
"""
COLUMN_SOFTMAX = """void f(const float *x, float *y, long n) {
    for (int j = 0; j < n; j++) {
        const float *column = x + j;
        float peak = -INFINITY, sum = 0.0f;
        for (int i = 0; i < n; i++) peak = fmaxf(peak, column[i * n]);
        // Now the sum.
        for (int i = 0; i < n; i++) sum += expf(column[i * n] - peak);
        for (int k = 0; k < n; k++) y[k * n + j] = expf(column[k * n] - peak) / sum;
    }
}
"""
MATMUL = """void f(const float *x, float *y, long n) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k <= n - 1; k++)
                y[i * n + j] += x[i * n + k] * x[k * n + j];
}
"""
LAYERNORM = """static float squared(float v) { return v * v; }

void f(const float *x, float *y, long n) {
    for (long i = 0; i < n; i++) {
        float mean = 0, variance = 0;
        for (long j = 0; j < n; j++) mean += x[i * n + j];
        mean /= n;
        for (long j = 0; j < n; j++) {
            float d = x[i * n + j] - mean;
            variance += d * d;
        }
        for (long j = 0; j < n; j++)
            y[i * n + j] = (x[i * n + j] - mean) / sqrt(variance / n + squared(0.01f));
    }
}
"""
ROW_SUMS = """void f(const float *x, float *y, long n) {
    for (long i = 0; i < n; i++) for (long j = 0; j < n; j++) y[i] += x[i * n + j];
}
"""
CPP = """#include <algorithm>
#include <cmath>
extern "C" {
void f(const float *x, float *y, long n) {
    for (std::size_t i = 0; i < n; ++i) {
        float m = -INFINITY, sum = 0.0f;
        for (std::size_t j = 0; j < n; ++j) m = std::max(m, x[i * n + j]);
        for (std::size_t j = 0; j < n; ++j) sum += std::exp(x[i * n + j] - m);
        y[i] = m + std::log(sum);
    }
}
}
"""


def square(n):
    return np.random.default_rng(n).normal(size=n * n)


@pytest.mark.parametrize(
    ("source", "names"),
    [
        (SOFTMAX, "threads simd-reduction inline-maths reuse reciprocal prefetch accumulators"),
        (SOFTMAX, "vector-maths reuse accumulators prefetch reciprocal threads"),
        (COLUMN_SOFTMAX, "threads interchange inline-maths reuse reciprocal prefetch"),
        (COLUMN_SOFTMAX, "reciprocal reuse interchange vector-maths threads"),
        (MATMUL, "threads interchange register-tile"),
        (MATMUL, "register-tile threads"),
        (LAYERNORM, "simd-reduction one-pass-variance hoist reciprocal threads prefetch"),
        (ROW_SUMS, "simd-reduction threads accumulators"),
        (CPP, "threads simd-reduction vector-maths inline-maths"),
    ],
)
def test_chains_of_rewrites_keep_the_result(source, names, rewritten, build):
    language = "c++" if source is CPP else "c"
    old = build(source, language=language)
    new = build(rewritten(source, *names.split()), language=language)
    for n in (2, 64, 131):
        np.testing.assert_allclose(new(square(n), n=n), old(square(n), n=n), rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("tile", [1, 48])
def test_any_tile_size_is_right_for_constant_sizes(tile, rewritten, build):
    source = MATMUL.replace("long n", "long unused").replace("<= n - 1", "< n")
    source = "#define n 96\n" + source
    kernel = read_kernel(rewritten(source, "register-tile", "threads"))
    tuned = with_params(kernel, {"LOOP_TILE": tile, "JAM_ROWS": 5})
    x = square(96).reshape(96, 96)
    np.testing.assert_allclose(build(tuned.source)(x, n=0), (x @ x).ravel(), atol=1e-4)


def test_output_keeps_the_authors_tabs_comments_and_line_endings(rewritten):
    result = rewritten(SOFTMAX.replace("\n", "\r\n"), "threads", "simd-reduction")
    assert "\n" not in result.replace("\r\n", "")
    assert result.replace("\r\n", "\n").startswith(
        """void f(const float *x, float *y, long n) {
\t#pragma omp parallel for
\tfor (size_t i = 0; i < n; ++i) {
\t\tconst float *row = &x[i * n];
\t\tfloat *out = y + i * n;
\t\tfloat m = row[0];  // the largest
\t\t#pragma omp simd reduction(max:m)
\t\tfor (size_t j = 1; j < n; j++) {
\t\t\tm = row[j] > m ? row[j] : m;
\t\t}
"""
    )


def test_two_rewrites_in_either_order_give_one_kernel(rewritten):
    source = f'SOURCE = r"""\n{SOFTMAX}"""\nFLAGS = ["-O2", "-fPIC", "-shared"]\n'
    for one, two in [("threads", "simd-reduction"), ("native-build", "inline-maths")]:
        assert fingerprint(rewritten(source, one, two)) == fingerprint(rewritten(source, two, one))


@pytest.mark.parametrize("names", ["simd-reduction threads", "accumulators"])
def test_a_maximum_that_keeps_nan_still_does(names, rewritten, build):
    source = """void f(const float *x, float *y, long n) {
    for (int once = 0; once < 1; once++) {
        float m = -INFINITY;
        for (long i = 0; i < n; i++) m = x[i] > m || x[i] != x[i] ? x[i] : m;
        y[0] = m;
    }
}"""
    maximum, x = build(rewritten(source, *names.split())), square(20)
    assert maximum(x, n=400)[0] == np.float32(x.max())
    for place in (0, 17, 250, 399):
        assert np.isnan(maximum(np.where(np.arange(400) == place, np.nan, x), n=400)[0])


def test_argmax_takes_the_first_of_equals(motifs, rewritten, build):
    before = motifs["argmax"]["before"]
    argmax = build(rewritten(before, "argmax"), "argmax")
    assert argmax(np.arange(300) % 70, n=300)[0] == 69
    assert argmax(np.full(300, -np.inf), n=300)[0] == 0
    takes_the_last = read_kernel(before.replace("> best", ">= best"))
    assert rewrite.apply(motifs["argmax"]["rewrite"], takes_the_last) is None


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("fuse", "squares += x[i] * x[i]", "squares += x[i] * sum"),
        ("fuse", "float squares = 0.0f", "float squares = sum"),
        ("reuse", "y[i] = expf(x[i])", "y[i] += expf(x[i])"),
        ("reuse", "y[i] = expf(x[i])", "y[i] = expf(-x[i])"),
        ("reuse", "    }\n    for", "    }\n    x++;\n    for"),
        ("one-pass-variance", "(x[i] - mean);", "(x[i] + mean);"),
        ("reciprocal", "norm[i]", "norm[j]"),
        ("hoist", "variance[i]", "y[i]"),
        ("interchange", "i < n", "i < j"),
        ("threads", "long n", "long unused"),
    ],
)
def test_a_rewrite_declines_a_near_miss(name, old, new, motifs):
    source = motifs[name]["before"].replace(old, new)
    source = "#define n 8\n" + source if name == "threads" else source
    assert rewrite.apply(motifs[name]["rewrite"], read_kernel(source)) is None


def test_patterns_fill_holes_with_brackets_where_needed():
    kernel = read_kernel("float f(float a) { return 1 / pow(a + pow(a, 2), 2) + g(a, 1); }")
    steps = [
        {"match": "pow($X, 2)", "replace": "$X * $X"},
        {"match": "g($$$ALL)", "replace": "h(0, $$$ALL)", "prelude": "float h();"},
    ]
    assert rewrite.apply(steps, kernel).source == (
        "float h();\n\n"
        "float f(float a) { return 1 / ((a + (a * a)) * (a + (a * a))) + h(0, a, 1); }"
    )


@pytest.mark.parametrize(
    "step",
    [
        {},
        {"transform": "magic"},
        {"match": {"kind": "no_such_kind"}},
        {"match": "$X", "where": {"X": ["purple"]}},
        {"flags": ["-O3"], "transform": "hoist"},
    ],
)
def test_a_malformed_step_is_a_value_error(step):
    with pytest.raises(ValueError):
        rewrite.apply([step], read_kernel(SOFTMAX))


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(st.sampled_from([SOFTMAX, COLUMN_SOFTMAX, MATMUL, LAYERNORM]), st.data())
def test_damaged_source_never_raises(motifs, source, data):
    at = data.draw(st.integers(0, len(source)))
    junk = data.draw(st.text("(){}[];,=+*&#/é\n ix0", max_size=3))
    damaged = source[:at] + junk + source[at + data.draw(st.integers(0, 12)) :]
    for motif in motifs.values():
        child = rewrite.apply(motif["rewrite"], read_kernel(damaged))
        assert child is None or child.source != damaged
