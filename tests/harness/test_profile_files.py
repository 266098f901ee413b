import csv
import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memkernel.errors import InputError
from memkernel.harness.profiles.bottleneck import profile_of
from memkernel.harness.profiles.compilers import credit_explicit_vectors, read_vectorisation
from memkernel.harness.profiles.reading import read_profile
from memkernel.harness.profiles.report import KernelReport
from memkernel.harness.profiles.targets import target_for

ROWS = "void rows<float>(const float *, int)"
# Each figure's name on the details page and on the raw one, its unit, and a value for each launch.
FIGURES = [
    ("Memory Throughput", "dram__bytes.sum.per_second", "Gbyte/s", "90.50", "1,804.25"),
    (
        "Memory Throughput",
        "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
        "%",
        "12.00",
        "88.25",
    ),
    (
        "Compute (SM) Throughput",
        "sm__throughput.avg.pct_of_peak_sustained_elapsed",
        "%",
        "75.00",
        "9.50",
    ),
    ("Duration", "gpu__time_duration.sum", "usecond", "40.00", "1,250.50"),
    ("Registers Per Thread", "launch__registers_per_thread", "register/thread", "16", "40"),
    ("Block Size", "launch__block_size", "", "128", "1,024"),
    (
        "Static Shared Memory Per Block",
        "launch__shared_mem_per_block_static",
        "Kbyte/block",
        "0",
        "4.10",
    ),
    ("Waves Per SM", "launch__waves_per_multiprocessor", "", "n/a", "n/a"),
]
EXPECTED = {
    **{"memory_share": 0.8825, "compute_share": 0.095, "duration_ms": 1.2505},
    **{"registers": 40, "block_threads": 1024, "shared_bytes": 4100},
}
LAUNCHES = list(enumerate(["fill(float *)", ROWS]))


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"quoting": csv.QUOTE_ALL, "lineterminator": "\n", **dialect}).writerows(
        rows
    )
    return text.getvalue()


def details(number=str, **dialect):
    rows = [(i, name, "8.9", f[0], f[2], number(f[3 + i])) for i, name in LAUNCHES for f in FIGURES]
    header = "ID", "Kernel Name", "CC", "Metric Name", "Metric Unit", "Metric Value"
    return table([header, *rows], **dialect)


def raw():
    header = ["ID", "Kernel Name", "CC", *(f[1] for f in FIGURES)]
    rows = [[i, name, "8.9", *(f[3 + i] for f in FIGURES)] for i, name in LAUNCHES]
    return table([header, ["", "", "", *(f[2] for f in FIGURES)], *rows])


def text(column):
    return "[7] app@127.0.0.1\n" + "".join(
        f"  {name} (64, 1, 1)x(128, 1, 1), Context 1, Stream 7, Device 0, CC 8.9\n    ------\n"
        + "".join(f"    {f[column]:30} {f[2]:>15} {f[3 + i]:>12}\n" for f in FIGURES)
        for i, name in LAUNCHES
    )


def summary(column=0, per_gpu=False, counts=(3, 2)):
    """As `--print-summary` prints it. Only the last of the three columns has the right figures."""
    device = "Device 0, CC 8.9"
    return f"[7] app@127.0.0.1\n{f'  {device}' * per_gpu}\n" + "".join(
        f"  {name} (64, 1, 1)x(128, 1, 1), {f'{device}, ' * (not per_gpu)}Invocations {counts[i]}\n"
        "    Metric Name   Metric Unit Minimum Maximum Average\n"
        + "".join(f"    {f[column]:30} {f[2]:>15} 0.00 9,999.00 {f[3 + i]:>12}\n" for f in FIGURES)
        for i, name in LAUNCHES
    )


def summary_csv(counts=(3, 2), launches=LAUNCHES):
    header = "Process ID", "Kernel Name", "Grid Size", "CC", "Invocations", "Metric Name"
    rows = [
        (7, name, f"({i + 1}, 1, 1)", "8.9", counts[i], f[0], f[2], "0.00", "9,999.00", f[3 + i])
        for i, name in launches
        for f in FIGURES
    ]
    return table([(*header, "Metric Unit", "Minimum", "Maximum", "Average"), *rows])


def german(number):
    return number.translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "export",
    [
        details(),
        raw(),
        text(0),
        text(1),
        text(0).replace("usecond", "us"),
        '==PROF== Connected\nthe "kernel, it runs\n' + details() + "==PROF== Disconnected\n",
        details(delimiter="\t", quoting=csv.QUOTE_MINIMAL),
        details(german, delimiter=";"),
        details().upper().replace(ROWS.upper(), ROWS),
        details() + "\n,,,,,\n" + details(),
        summary(),
        summary(1),
        summary(per_gpu=True),
        summary_csv(),
    ],
    ids=[
        *("details", "raw", "text", "raw text", "short units", "program output"),
        *("tabs", "German", "upper case", "two runs"),
        *("summary", "raw summary", "summary for each GPU", "summary as CSV"),
    ],
)
def test_every_form_of_an_export_reads_alike(export):
    report = read_profile(export)
    assert (report.name, report.hardware) == (ROWS, "sm_89")
    assert report.metrics == pytest.approx(EXPECTED)
    assert profile_of(report)["bottleneck"] == "memory"
    assert report.remarks == ["chosen from 2 kernels, for the most time"]


@pytest.mark.parametrize(
    ("cell", "target"), [("9", "sm_90"), ("12,0", "sm_120"), ("#DIV/0!", None)]
)
def test_compute_capability_as_spreadsheets_save_it(cell, target):
    assert read_profile(details().replace("8.9", cell)).hardware == target


@pytest.mark.parametrize("form", [summary, summary_csv])
def test_a_summary_counts_every_launch_towards_a_kernels_time(form):
    report = read_profile(form(counts=("1,000", 2)))
    assert (report.name, report.metrics["duration_ms"]) == ("fill(float *)", pytest.approx(0.04))


def test_an_older_versions_summary():
    heading = r" \(64.*Invocations (\d+)", r", Block Size 8, Grid Size 64, Device 0, \1 invocations"
    report = read_profile(re.sub(*heading, summary(1)))
    assert (report.name, report.metrics) == (ROWS, pytest.approx(EXPECTED))


def test_a_summary_keeps_a_kernels_launch_shapes_apart():
    report = read_profile(summary_csv(launches=[(0, ROWS), (1, ROWS)]))
    assert report.metrics == pytest.approx(EXPECTED)


def test_the_kernel_in_the_source_is_preferred():
    report = read_profile(details(), "__global__ void fill(float *x) {}")
    assert (report.name, profile_of(report)["bottleneck"]) == ("fill(float *)", "compute")


PTXAS = """\
k.cu(3): warning #177-D: variable "spare" was declared but never referenced
ptxas info    : 0 bytes gmem
ptxas info    : Compiling entry function '_ZN3ops4tileILi64EEEvPf' for 'sm_80'
ptxas info    : Function properties for _ZN3ops4tileILi64EEEvPf
    96 bytes stack frame, 88 bytes spill stores, 92 bytes spill loads
ptxas info    : Used 64 registers, used 1 barriers, 8192 bytes smem, 360 bytes cmem[0]
ptxas info    : Compiling entry function '_Z5scalePf' for 'sm_80'
ptxas info    : Function properties for _Z5scalePf
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 12 registers, 360 bytes cmem[0]
ptxas info    : Function properties for _Z6helperf
    512 bytes stack frame, 512 bytes spill stores, 512 bytes spill loads
ptxas info    : Compiling entry function '_Z5scalePf' for 'sm_90a'
ptxas info    : Used 14 registers
"""


@pytest.mark.parametrize("prefix", ["", "1>  ", "2026-01-01T00:00:00Z \x1b[32m"])
def test_a_ptxas_log(prefix):
    report = read_profile("".join(prefix + line for line in PTXAS.splitlines(keepends=True)))
    assert report.name == "_ZN3ops4tileILi64EEEvPf"
    assert report.metrics == {
        **{"stack_bytes": 96, "spill_bytes": 88, "registers": 64, "barriers": 1},
        **{"shared_bytes": 8192, "occupancy_at_best": 0.5},
    }
    assert "spills 88 bytes" in profile_of(report)["reason"]


def test_source_and_hardware_choose_within_a_ptxas_log():
    assert read_profile(PTXAS, "scale", "A100").metrics["spill_bytes"] == 0
    assert read_profile(PTXAS, "scale", "A100").metrics["registers"] == 12
    assert read_profile(PTXAS, "scale", "H100").metrics["registers"] == 14
    assert "tile" in read_profile(PTXAS, "void tile()", "H100").name


@pytest.mark.parametrize(
    ("export", "message"),
    [
        ("", "no kernel's figures"),
        ("==ERROR== ERR_NVGPUCTRPERM - no permission", "the profiler failed.*ERR_NVGPUCTRPERM"),
        (details().replace("88.25", "lots"), "line 11: memory throughput is 'lots'"),
        (raw()[:-20], "line 4 is cut short"),
        (details().replace("usecond", "fortnight"), "line 5: duration has the unknown unit"),
    ],
)
def test_a_bad_file_names_its_cause(export, message):
    with pytest.raises(InputError, match=message):
        read_profile(export)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.sampled_from([details(), raw(), text(0), summary(), summary_csv(), PTXAS]),
    st.integers(0, 900),
    st.integers(0, 40),
    st.text(max_size=8),
)
def test_a_damaged_file_is_read_or_refused(export, at, length, junk):
    try:
        report = read_profile(export[:at] + junk + export[at + length :])
    except InputError as error:
        assert str(error)
    else:
        assert all(0 <= value < float("inf") for value in profile_of(report)["metrics"].values())


@pytest.mark.parametrize(
    ("metrics", "bottleneck"),
    [
        ({"memory_share": 0.61, "compute_share": 0.2}, "memory"),
        ({"memory_share": 0.7, "compute_share": 0.8}, "compute"),
        ({"memory_share": 0.59, "compute_share": 0.59}, "latency"),
        ({"memory_share": 0.1, "compute_share": 0.1, "achieved_occupancy": 0.12}, "occupancy"),
        ({"memory_share": 0.1, "compute_share": 0.1, "waves": 0.1}, "occupancy"),
        ({"memory_share": 0.1, "compute_share": 0.1, "busy_threads": 1, "threads": 8}, "occupancy"),
        ({"memory_share": 0.0, "compute_share": 0.0, "duration_ms": 0.004}, "launch"),
        ({"registers": 32, "occupancy_at_best": 1.0}, None),
        ({"duration_ms": 3.0}, None),
    ],
)
def test_bottlenecks(metrics, bottleneck):
    profile = profile_of(KernelReport(None, metrics))
    assert profile["bottleneck"] == bottleneck
    assert bool(profile["reason"]) == bool(bottleneck)


@pytest.mark.parametrize(
    ("code", "explicit"),
    [
        ("sum = _mm256_add_ps(sum, x);", True),
        ("_mm512_storeu_si512(y, x);", True),
        ("float32x4_t v = vld1q_f32(x);", True),
        ("typedef float eight __attribute__((__vector_size__(32)));", True),
        ("auto v = at::vec::Vectorized<float>::loadu(x);", True),
        ("#include <immintrin.h>\n_mm_prefetch(x, 0); int vector_size = 8;", False),
        ("// _mm256_add_ps(a, b) was slower", False),
    ],
)
def test_hand_written_vector_code_is_not_called_scalar(code, explicit):
    report = read_vectorisation("k.c:9:3: remark: loop not vectorized")
    credit_explicit_vectors(report, code)
    assert profile_of(report)["bottleneck"] == (None if explicit else "latency")
    assert ("not vectorized" in str(report.remarks)) != explicit


@pytest.mark.parametrize("code", ["y[i] = expf(x[i]);", "_mm256_stream_ps(y + i, mish(x + i));"])
@pytest.mark.parametrize(
    ("ops", "bottleneck"),
    [
        (["mish"], "compute"),
        (["_log_softmax"], "compute"),
        (["relu", "hardtanh", "expand", "logical_and"], "latency"),
        (["addmm", "gelu"], "latency"),
    ],
)
def test_a_loop_that_is_busy_with_exponentials_is_not_said_to_wait(code, ops, bottleneck):
    report = read_vectorisation("k.c:9:3: optimized: loop vectorized using 32 byte vectors")
    report.metrics |= {"memory_share": 0.05, "compute_share": 0.004}
    credit_explicit_vectors(report, code)
    assert profile_of(report, ops)["bottleneck"] == bottleneck


def test_clangs_remarks():
    report = read_vectorisation(
        "k.c:4:3: remark: vectorized loop (vectorization width: 8) [-Rpass=loop-vectorize]\n"
        "k.c:9:3: remark: loop not vectorized [-Rpass-missed=loop-vectorize]\n"
    )
    assert report.metrics == {"vectorised_loops": 1, "scalar_loops": 1}


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *[(name, "sm_90") for name in ("H100", "h100-sxm", "NVIDIA H100 80GB HBM3", "sm_90a")],
        *[("A100", "sm_80"), ("RTX 3090", "sm_86"), ("B200", "sm_100"), ("RTX 5090", "sm_120")],
        *[("MI300X", "gfx942"), ("gfx90a", "gfx90a")],
        *[("NVIDIA GB10", "sm_121"), ("NVIDIA Thor", "sm_110"), ("Orin", "sm_87")],
        *[("NVIDIA A2", "sm_86"), ("A2", "sm_86"), ("NVIDIA RTX A1000", "sm_86")],
        *[(name, "sm_75") for name in ("Quadro RTX 6000", "NVIDIA T4G", "GeForce GTX 1660 Ti")],
        *[("NVIDIA RTX 6000 Ada Generation", "sm_89"), ("NVIDIA L2", "sm_89")],
        *[("NVIDIA RTX PRO 4500 Blackwell", "sm_120"), ("Quadro GV100", "sm_70")],
        *[("AMD Instinct MI355 OAM", "gfx950"), ("AMD Radeon RX 9060 XT", "gfx1200")],
        *[("AMD Radeon RX 9070 XT", "gfx1201"), ("AMD Radeon AI PRO R9700", "gfx1201")],
    ],
)
def test_targets(name, target):
    assert target_for(name) == target


@pytest.mark.parametrize("name", ["abacus", "Xeon", "sm_5"])
def test_an_unknown_target_is_not_guessed(name):
    with pytest.raises(InputError, match="cannot compile for"):
        target_for(name)
