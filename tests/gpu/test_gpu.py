"""The GPU path. These import nothing but torch, triton, numpy and pytest."""

import shutil
from pathlib import Path

import pytest
import torch

from benchmarks.catalogue import PROBLEMS, RIGHT, WRONG, kernel, problem
from memkernel.harness.judge import Judge

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
]
EXAMPLES = Path(__file__).parents[2] / "examples"
ON_ANY_DEVICE = {
    *("identity for ReLU", "output inherits freed memory", "ignores its weights"),
    *("right only at first", "writes over its input", "layers built in another order"),
    *("integer and scalar inputs", "float32 inside float16"),
}


def example(name):
    return (EXAMPLES / name).read_text()


@pytest.fixture(scope="module")
def softmax():
    with Judge(example("softmax.py"), "triton") as judge:
        yield judge


@pytest.mark.parametrize("language", ["triton", "cuda"])
def test_the_examples_are_timed_and_profiled(language):
    if language == "cuda" and not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    with Judge(example("softmax.py"), language) as judge:
        findings = judge.judge(example(f"kernels/softmax_{language}.py"), thorough=True)
    assert findings.verdict == "passed", vars(findings.error)
    assert (findings.ran_on, findings.kind, findings.generality) == ("device", "custom", "general")
    assert findings.profile["metrics"]["registers"] > 0
    assert 0 < findings.profile["metrics"]["roofline_share"] < 1.5


@pytest.mark.parametrize(
    "sample", [s for s in WRONG + RIGHT if s.name in ON_ANY_DEVICE], ids=lambda s: s.name
)
def test_verdicts(sample):
    with Judge(PROBLEMS[sample.problem], "torch") as judge:
        assert judge.gpu
        findings = judge.judge(sample.source)
    assert findings.verdict == sample.verdict, findings.error


def test_work_on_a_side_stream_is_timed(softmax):
    source = kernel(
        "with torch.cuda.stream(self.side):\n"
        "    torch.cuda._sleep(20_000_000)\n"
        "    return x.softmax(1)",
        "self.side = torch.cuda.Stream()",
    )
    findings = softmax.judge(source)
    assert findings.timing.median("kernel") > 5
    assert findings.against["eager"]["outcome"] == "slower"


def test_a_sticky_error_does_not_reach_the_next_kernel(softmax):
    good = example("kernels/softmax_triton.py")
    wild = good.replace("y_ptr + start", "y_ptr + start + (1 << 42)")
    assert softmax.judge(wild).verdict == "runtime_error"
    assert softmax.judge(good).verdict == "passed"


def test_a_reused_output_is_rejected(softmax):
    source = kernel(
        "return self.out.copy_(x.softmax(1))", "self.out = torch.empty(4096, 1024, device='cuda')"
    )
    assert softmax.judge(source).verdict == "rejected"


def test_load_inline_finds_the_toolkit():
    code = "__global__ void fill(float *y) { *y = 1; }"
    top = (
        "from torch.utils.cpp_extension import load_inline\n"
        f"load_inline('m', '', {code!r}, no_implicit_headers=True, is_python_module=False)"
    )
    with Judge(PROBLEMS["relu"], "cuda") as judge:
        error = judge.judge(kernel("return x.relu()", top=top), timed=False).error
    if error and "Ninja" in error.reason:
        pytest.skip("ninja is not installed")
    assert error is None, vars(error)


def test_a_reference_that_refuses_an_input_goes_on():
    task = problem("return nn.functional.binary_cross_entropy(x, x, reduction='none')")
    with Judge(task, "torch") as judge:
        assert judge.judge(task.replace("class Model", "class ModelNew")).verdict == "passed"


def test_a_copy_is_no_gain(softmax):
    source = example("kernels/softmax_triton.py")
    assert softmax.judge(source, source).against["parent"]["outcome"] != "faster"


def test_tf32_must_be_asked_for():
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no TF32")
    task = problem("return x @ x.T", rows=512, cols=512)
    source = kernel("return x @ x.T", top="torch.backends.cuda.matmul.allow_tf32 = True")
    for tf32, verdict in ((False, "incorrect"), (True, "passed")):
        with Judge(task, "torch", tf32=tf32) as judge:
            assert judge.judge(source, timed=False).verdict == verdict
