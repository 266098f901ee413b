import threading
import time
from dataclasses import replace

import pytest

from benchmarks.catalogue import PROBLEMS, c_kernel, each, kernel, problem
from memkernel.errors import InputError
from memkernel.harness import machine
from memkernel.harness.problem_file import Harness, read_task
from memkernel.harness.sizes import parse_size
from memkernel.records import Kernel

RELU = each("y[i] = fmaxf(x[i], 0);")
HUGE = problem("return x.relu()", rows=1 << 20, cols=1 << 18)


def c(source):
    return Kernel(source=source, language="c")


@pytest.fixture(scope="module")
def relu():
    with Harness(PROBLEMS["relu"], "relu") as harness:
        yield harness


def test_a_task_is_described_by_what_it_runs():
    source = problem("return (x @ x.T).softmax(0)")
    task = read_task(source, "scores")
    assert (task.ops, task.shapes, task.dtype) == (("mm", "softmax"), ((48, 256),), "float32")
    assert task.tags == ("reduce:outer",)
    assert task.flops == 2 * 48 * 48 * 256 + 48 * 48
    assert task.bytes == 4 * (48 * 256 + 48 * 48)
    resized = read_task(source.replace("48", "64").replace("rows", "height"), "other")
    assert resized.structure == task.structure != read_task(PROBLEMS["relu"], "relu").structure


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = (", "syntax error on line 1"),
        ("import torch", "defines no Model"),
        ("import torch\nclass Model(torch.nn.Module): pass", "defines no get_inputs"),
        ("import no_such_module\nclass Model: ...", "No module named 'no_such_module'"),
        (problem("return x.no_such_method()"), r"no_such_method.*line \d+, in forward"),
        (problem("self.n += 1\nreturn x * self.n", init="self.n = 0"), "another result each time"),
        (problem("return 'text'"), "must return tensors"),
        (problem("return x + torch.tensor(list(os.urandom(cols)))"), "another result each time"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_problem_names_its_cause(source, message):
    with pytest.raises(InputError, match=message):
        Harness(source, "bad")


def test_a_task_too_large_is_refused_with_sizes_that_fit():
    with pytest.raises(InputError, match=r"too large.*try --set") as refusal:
        Harness(HUGE, "huge")
    sizes = dict(map(parse_size, str(refusal.value).split("--set ")[1:]))
    assert 1 << 20 <= sizes["rows"] * sizes["cols"] <= machine.free_memory() / 4 / 24


def test_a_task_too_large_can_still_be_described():
    assert read_task(HUGE, "huge").shapes == ((1 << 20, 1 << 18),)


def test_no_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(InputError, match="no C compiler"):
        Harness(PROBLEMS["relu"], "relu")


def test_a_reference_that_ignores_its_inputs_blames_no_kernel():
    with Harness(problem("return torch.zeros_like(x)"), "constant") as harness:
        result = harness.verify(c(kernel("return x * 0")))
    assert result.verdict == "unsupported"
    assert "does not depend on its inputs" in result.reason


def test_a_problem_that_names_the_gpu_runs_on_the_cpu():
    bias = "self.bias = nn.Parameter(torch.rand(sizes[0], device='cuda'))"
    source = problem("return x + self.bias", "torch.rand(rows, cols).cuda()", bias)
    with Harness(source, "add") as harness:
        result = harness.verify(c(source.replace("class Model", "class ModelNew")))
    assert result.speedup.eager, result.reason


def test_a_reference_may_refuse_some_inputs():
    source = problem("return nn.functional.binary_cross_entropy(x, x.detach(), reduction='none')")
    with Harness(source, "entropy") as harness:
        result = harness.verify(c(source.replace("class Model", "class ModelNew")), timed=False)
    assert result.verdict == "passed"
    assert "negated inputs" not in result.measurement.checks


@pytest.mark.parametrize(
    ("source", "kind", "generality"),
    [
        (c_kernel(RELU), "custom", "general"),
        (c_kernel(each("y[i] = fmaxf(x[i], 0);", "48 * 256")), "custom", "shape-specific"),
        (c_kernel(each("y[i] = x[i];"), after="return y.relu()"), "hybrid", "general"),
        (c_kernel(RELU, after="return x.relu()"), "library-only", "general"),
    ],
    ids=["custom", "one shape", "hybrid", "decoy"],
)
def test_labels(relu, source, kind, generality):
    found = relu.verify(c(source), timed=False, thorough=True).measurement
    assert (found.kind, found.generality) == (kind, generality)


def test_a_large_gain_is_confirmed_and_a_large_loss_is_found(relu):
    fast, slow = c(c_kernel(RELU)), c(c_kernel(RELU, after="time.sleep(0.02)\nreturn y"))
    gain = relu.verify(fast, slow)
    assert gain.outcome("parent") == "faster"
    assert "timed again in fresh processes" in gain.measurement.checks
    assert gain.measurement.generality == "general"
    assert gain.measurement.against["parent"].baseline_ms >= 20
    assert relu.verify(slow, fast).outcome("parent") == "slower"


def test_no_timed_call_pays_for_fresh_pages():
    with Harness(PROBLEMS["relu"], "relu", sizes={"rows": 8192}) as harness:
        assert harness.verify(c(c_kernel(RELU))).measurement.faults_per_call == 0


def test_a_broken_parent_is_not_held_against_the_kernel(relu):
    result = relu.verify(c(c_kernel(RELU)), c(kernel("raise ValueError('old')")))
    assert (result.verdict, result.speedup.parent) == ("passed", None)
    assert any("parent baseline failed" in note for note in result.measurement.notes)


def test_a_failure_names_check_input_and_element(relu):
    result = relu.verify(c(kernel("y = x.relu()\ny[5, 7] = x[5, 7]\nreturn y")))
    failure = result.measurement.failure
    assert failure.check == "worst element"
    assert failure.input in ("inputs with random signs", "negated inputs")
    assert failure.detail.startswith("output[5, 7] is -")


def test_a_build_failure_holds_the_compilers_lines(relu):
    result = relu.verify(c(c_kernel("y[0] = missing;")))
    assert "missing" in result.reason
    assert "error:" in result.measurement.failure.detail


def test_a_reused_output_is_rejected_without_timing(relu):
    source = c_kernel(RELU, "BUFFER", top="BUFFER = torch.empty(48, 256)")
    assert relu.verify(c(source), timed=False).verdict == "rejected"


def test_integer_inputs_are_new_in_every_timed_call():
    source = problem("return x.float().sqrt()", "torch.randint(999, (rows, cols))")
    remembers = kernel(
        "assert self.calls < 12 or (key := tuple(x[0].tolist())) not in self.seen\n"
        "self.calls += 1\nself.seen.add(tuple(x[0].tolist()))\nreturn x.float().sqrt()",
        "self.calls, self.seen = 0, set()",
    )
    with Harness(source, "roots") as harness:
        assert harness.verify(c(remembers)).verdict == "passed"


def test_any_message_can_be_stored(relu):
    result = relu.verify(c(kernel(r"raise ValueError('\udc80 \0 \U0001f600 \\ud800')")))
    assert result.reason.startswith("ValueError: ? ? \U0001f600 \\ud800")


def test_a_fixed_path_is_told_where_files_go(relu, tmp_path):
    result = relu.verify(c(kernel("return x", top=f"open({str(tmp_path / 'k.so')!r}, 'w')")))
    assert "use `tempfile`" in result.measurement.failure.detail


def test_timing_waits_for_the_device(relu):
    results = []
    worker = threading.Thread(target=lambda: results.append(relu.verify(c(c_kernel(RELU)))))
    with machine.exclusive("cpu"):
        worker.start()
        time.sleep(2)
        assert not results
    worker.join()
    assert results[0].verdict == "passed"


def test_tensors_can_travel_by_message_where_memory_is_closed(judge_of):
    judge = judge_of("two layers")
    cell, judge.cell = judge.cell, replace(judge.cell, direct=False)
    right = PROBLEMS["two layers"].replace("class Model", "class ModelNew")
    try:
        assert judge.judge(right).verdict == "passed"
        assert judge.judge(right.replace("tanh", "sin")).verdict == "incorrect"
    finally:
        judge.cell = cell
