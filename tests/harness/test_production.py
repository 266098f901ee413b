"""What a verdict says beyond its word: where, within which limits, and at what cost."""

import ctypes

import numpy as np
import pytest
import torch

from benchmarks.catalogue import c_kernel, each, kernel, problem
from benchmarks.shipped import PROBLEMS, RIGHT, WRONG, triton_kernel
from memkernel.errors import InputError
from memkernel.harness.checks.bounds import read_sanitizer
from memkernel.harness.checks.compare import Expected
from memkernel.harness.checks.tensors import Layout, Tensor, float8_values
from memkernel.harness.judge import Judge
from memkernel.harness.problem_file import Harness
from memkernel.harness.sandbox.wire import KernelError
from memkernel.harness.timing.rounds import deciding_clock
from memkernel.harness.timing.statistics import Estimate
from memkernel.harness.worker import float64
from memkernel.harness.worker.zones import check_bounds
from memkernel.identity.tasks import Kinship, kinship
from memkernel.records import Kernel

SAMPLES = {sample.name: sample for sample in WRONG + RIGHT}
RELU = each("y[i] = fmaxf(x[i], 0);")


def itself(source):
    return f"{source}\nclass ModelNew(Model): pass\n"


@pytest.mark.parametrize(
    ("name", "where"),
    [
        ("writes past the end", "writes 4 bytes past the end of the output, of shape [7, 131]"),
        ("writes before the start", "writes before the start of the output"),
        ("reads past the end", "reads past the end of input 0"),
        ("reads before the start", "reads before the start of input 0"),
        ("load with no mask", "reads past the end of `x`, at index 917"),
        ("wrong gradient", "of the gradient of input 0"),
    ],
)
def test_a_failure_says_where(judge_of, name, where):
    sample = SAMPLES[name]
    judge = judge_of(sample.problem, sample.language, sample.backward)
    assert where in judge.judge(sample.source, timed=False).error.reason


def test_a_read_past_a_weight_is_named(judge_of):
    peek = "ctypes.string_at(self.fc.bias.data_ptr(), 4 * 33)"
    source = kernel(
        f"{peek}\ny = self.fc(x).relu()\nreturn torch.from_numpy(y.numpy().copy())",
        "self.fc = nn.Linear(sizes[0], 32)",
        "import ctypes",
    )
    assert "past the end of fc.bias" in judge_of("linear relu").judge(source).error.reason


def test_a_tail_that_overruns_only_at_other_sizes_is_for_one_shape(judge_of):
    whole_vectors = each("y[i] = fmaxf(x[i], 0);", "(rows * cols + 3) / 4 * 4")
    findings = judge_of("relu").judge(c_kernel(whole_vectors), timed=False, thorough=True)
    assert (findings.verdict, findings.generality) == ("passed", "shape-specific")
    assert "past the end" in findings.notes[-1]


def test_a_kernel_that_crashes_on_one_probe_is_tried_on_the_rest(judge_of):
    source = c_kernel(RELU, before="x.is_contiguous() or os.abort()")
    findings = judge_of("relu").judge(source, timed=False, thorough=True)
    assert [limit["to"] for limit in findings.limits] == ["contiguous inputs"]
    assert findings.checks[-2:] == ["rows that start with -inf", "odd sizes"]


def test_set_up_and_the_first_call_are_reported(judge_of):
    source = kernel(
        "time.sleep(self.waits.pop() if self.waits else 0)\nreturn x.relu()",
        "self.waits = [0.3]\ntime.sleep(0.6)",
    )
    findings = judge_of("relu").judge(source)
    assert findings.timing.median("kernel") < 300 <= findings.first_call_ms
    assert findings.setup_ms >= 600


def test_tf32_passes_when_it_is_allowed():
    with Harness(PROBLEMS["square matmul"], "mm", language="triton", tf32=True) as harness:
        source = SAMPLES["dot that compiles to TF32"].source
        assert harness.verify(Kernel(source=source, language="triton")).verdict == "passed"
        assert harness.facts()["TF32"] == "allowed"


def test_truncated_tf32_is_within_its_tolerance():
    def held(values):
        layout = Layout(str(values.dtype), values.shape, (values.shape[1], 1), 0)
        return Tensor(layout, values.reshape(-1).view(np.uint8))

    a, b = np.random.default_rng(0).random((2, 512, 512), np.float32)
    cut = [(x.view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (a, b)]
    pair = held(a @ b), held(a.astype(float) @ b)
    Expected(*pair, strict=True, tf32=True).check(held(cut[0] @ cut[1]), "output", 1)
    with pytest.raises(KernelError):
        Expected(*pair, strict=True).check(held(cut[0] @ cut[1]), "output", 1)


@pytest.mark.slow
def test_a_config_that_the_gpu_has_no_room_for_is_skipped():
    body = """square = tl.arange(0, B)[:, None] * B + tl.arange(0, B)[None, :]
a = tl.load(x + square).to(tl.float16)
tl.store(y + square, tl.dot(a, a + a) / 2)"""
    tune = "@triton.autotune([triton.Config({'B': b}, num_warps=16) for b in (256, 32)], key=[])"
    source = triton_kernel(body, "run[(1,)](x, y, 0)", tune=tune)
    task = problem("return x @ x", "torch.rand(32, 32)")
    with Judge(task, "triton", hardware="RTX 4090", tf32=True) as judge:
        findings = judge.judge(source)
    assert findings.verdict == "passed", vars(findings.error)  # 256 would read out of bounds.


def test_autocast_for_a_gpu_works_without_one(judge_of):
    source = kernel("with torch.autocast('cuda'):\n    return a.float() @ b", arguments="a, b")
    assert judge_of("float16 matmul", "triton").judge(source).verdict == "passed"


@pytest.mark.parametrize("dtype", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_every_float8_is_read_as_torch_reads_it(dtype):
    every = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{dtype}"))
    np.testing.assert_array_equal(float8_values(f"float8_{dtype}"), every.float().numpy())


@pytest.mark.parametrize(
    "source",
    [
        problem("return x + 1e-6 * torch.tensor(list(os.urandom(cols))) / 255 - 0.5"),
        problem("return self.drop(x)", init="self.drop = nn.Dropout().eval()"),
        problem("return x * self.config.scale", init="self.config = sizes[0]").replace(
            "return [cols]", "import types\n    return [types.SimpleNamespace(scale=3)]"
        ),
        problem(
            "s = torch.ones(())\nreturn torch._scaled_mm(x, x.T, s, s, out_dtype=torch.float32)",
            "torch.randn(rows, cols).to(torch.float8_e4m3fn)",
        ),
    ],
    ids=["last bits vary", "layer built in eval mode", "configuration object", "scaled matmul"],
)
def test_a_model_is_right_against_itself(source):
    with Judge(source) as judge:
        findings = judge.judge(itself(source), timed=False)
    assert findings.verdict == "passed", vars(findings.error)


def test_attention_in_pieces_is_the_same(monkeypatch):
    q, k, v = torch.randn(2, 4, 8, 16), *torch.randn(2, 2, 2, 8, 16)
    attend = torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(float64, "_MAX_SCORES", 1)
    for options in ({"is_causal": True}, {"attn_mask": torch.rand(8, 8) > 0.2}):
        whole = attend(q, k, v, enable_gqa=True, **options)
        with float64._AttentionByHead():
            torch.testing.assert_close(attend(q, k, v, enable_gqa=True, **options), whole)


def test_a_task_with_gradients_has_a_history_of_its_own():
    with (
        Harness(PROBLEMS["linear relu"], "a") as forward,
        Harness(PROBLEMS["linear relu"], "a", backward=True) as both,
    ):
        assert kinship(forward.task, both.task) < Kinship.RESIZED
        assert both.task.flops > 2.5 * forward.task.flops


def test_a_problem_that_downloads_is_told_how_to_use_the_cache(tmp_path, monkeypatch):
    fetch = "import huggingface_hub\nhuggingface_hub.hf_hub_download('own/tiny', 'config.json')\n"
    with pytest.raises(InputError, match=r"needs a download.*HF_HUB_CACHE"):
        Harness(fetch + PROBLEMS["relu"], "remote")
    model, commit = tmp_path / "models--own--tiny", "0" * 40
    for path, text in {"refs/main": commit, f"snapshots/{commit}/config.json": "{}"}.items():
        (model / path).parent.mkdir(parents=True)
        (model / path).write_text(text)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    with Judge(fetch + PROBLEMS["relu"]) as judge:
        assert judge.reference.facts["task"]["ops"] == ["relu"]


@pytest.mark.slow
def test_building_an_extension_is_not_charged_to_the_timeout():
    slow = (
        "import shutil, subprocess\nos.symlink(shutil.which('sleep'), 'ninja')\n"
        "subprocess.run(['./ninja', '4'])"
    )
    with Judge(PROBLEMS["relu"], timeout=2) as judge:
        assert judge.judge(kernel("return x.relu()", top=slow), timed=False).verdict == "passed"


def test_a_child_uses_its_parents_object_file_only_if_the_code_is_the_same(judge_of):
    def built(value, note=""):
        top = f"""import ctypes, subprocess  # {note}
open("value.h", "w").write("int value() {{ return {value}; }}")
open("main.c", "w").write('#include "value.h"')
subprocess.run("cc -fPIC -c main.c -o main.o && cc -shared main.o -o k.so", shell=True, check=True)
assert ctypes.CDLL("./k.so").value() == {value}"""
        return kernel("return x.relu()", top=top)

    judge, parent = judge_of("relu"), built(1)
    counts = []
    for source in (parent, built(1, "another param"), built(2)):
        assert judge.judge(source, parent, timed=False).verdict == "passed"
        counts.append(len(list((judge._entry(source).scratch / "objects").iterdir())))
    assert counts == [1, 1, 2]


def test_the_sanitizers_report_is_read():
    fault = (
        "========= COMPUTE-SANITIZER\n========= Invalid __global__ read of size 4 bytes\n"
        "=========     at relu+0x70 in kernel.py:12\n=========     by thread (3,0,0)\n"
    )
    with pytest.raises(KernelError, match="reads outside its tensors") as found:
        read_sanitizer(fault)
    assert "kernel.py:12" in found.value.detail
    assert read_sanitizer("========= ERROR SUMMARY: 0 errors")
    assert not read_sanitizer("========= Error: Device not supported\nERROR SUMMARY: 1 error")


@pytest.mark.parametrize(
    ("device", "wall", "decides"),
    [
        *[(2, 1, "device"), (2, 1.5, "device"), (1, 1.5, "wall"), (1, 1, "device")],
        *[(2, 0.7, "wall"), (0.7, 2, "device"), (0.9, 0.45, "wall"), (0.45, 0.9, "device")],
    ],
)
def test_a_loss_on_either_clock_decides(device, wall, decides):
    ratios = {"device": device, "wall": wall}
    estimates = {("parent", clock): Estimate(r, r * 0.95, r * 1.05) for clock, r in ratios.items()}
    assert deciding_clock(estimates, "parent") == decides


def test_an_overrun_is_counted_in_whole_elements_whatever_was_there():
    def run(inputs):
        storage = inputs[0].untyped_storage()
        beyond = (ctypes.c_uint8 * 4).from_address(storage.data_ptr() + storage.nbytes())
        beyond[0] ^= 1
        return inputs[0]

    with pytest.raises(KernelError, match="writes 4 bytes past the end of input 0"):
        check_bounds(run, [torch.zeros(7)], {}, None)
