import pytest

from memkernel.code import rewrite
from memkernel.code.build import flags, with_flag
from memkernel.code.source import read_kernel

HEAD = '''import os
SOURCE = """
void f(float *y, long n) { for (long i = 0; i < n; i++) y[i] = 0; }  // gcc -O1 -shared
"""
'''


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("run(['cc', '-O2', '-shared', src])", "run(['cc', '-O2', '-fopenmp', '-shared', src])"),
        ('F = [\n    "-O2",\n]', 'F = [\n    "-O2",\n    "-fopenmp",\n]'),
        ('system(f"gcc -shared {a} -o {b}")', 'system(f"gcc -fopenmp -shared {a} -o {b}")'),
        ('run(["sh", "-c", "g++ -O2 a.cc"])', 'run(["sh", "-c", "g++ -O2 -fopenmp a.cc"])'),
        ('F = ["-O3", "-fopenmp"]', 'F = ["-O3", "-fopenmp"]'),
        (
            "load_inline(SOURCE)",
            'load_inline(SOURCE, extra_cflags=["-O3", "-fopenmp"], extra_ldflags=["-fopenmp"])',
        ),
        (
            'load_inline("m", extra_cflags=["-O2"], extra_cuda_cflags=["-O2"], extra_ldflags=[])',
            'load_inline("m", extra_cflags=["-O2", "-fopenmp"], extra_cuda_cflags=["-O2"], '
            'extra_ldflags=["-fopenmp"])',
        ),
    ],
)
def test_a_flag_joins_each_kind_of_build_command(before, after):
    assert with_flag(HEAD + before, "-fopenmp") == HEAD + after
    assert "-fopenmp" in flags(HEAD + after) and "-O1" not in flags(HEAD + after)


def test_a_flag_replaces_the_one_that_it_contradicts():
    source = HEAD + 'F = "-O1 -march=x86-64 -fmath-errno"'
    for flag in ("-O3", "-march=native", "-fno-math-errno"):
        source = with_flag(source, flag)
    assert source == HEAD + 'F = "-O3 -march=native -fno-math-errno"'


def test_a_rewrite_that_needs_a_flag_declines_a_file_with_no_build_command(motifs):
    assert rewrite.apply(motifs["threads"]["rewrite"], read_kernel(HEAD)) is None
