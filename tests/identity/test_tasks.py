import pytest

from memkernel import Task
from memkernel.identity.ops import main_family, task_of
from memkernel.identity.tasks import Kinship, kinship
from tests.builders import bare

PROBLEM = """\
import torch

class Model(torch.nn.Module):
    @torch.no_grad()
    def forward(self, a, b):
        return torch.relu(a + b)

def get_inputs():
    return [torch.randn(8, 8), torch.randn(8, 8).softmax(-1)]
"""


def problem(source=PROBLEM, name="problem", **fields):
    return Task(name=name, source=source, **fields)


@pytest.mark.parametrize(
    "comment", ["# A note; see 'this.", "#elementwise", "#if it is large", '"""What it does."""']
)
def test_a_comment_does_not_make_another_task(comment):
    edited = PROBLEM.replace("        return", f"        {comment}\n        return")
    assert kinship(problem(), problem(edited)) == Kinship.SAME


@pytest.mark.parametrize(
    ("other", "level"),
    [
        (problem(PROBLEM.replace("    ", "\t").replace("\n", "\r\n")), Kinship.SAME),
        (problem(name="copy"), Kinship.RENAMED),
        (problem(sizes={"rows": 16}), Kinship.RESIZED),
        (problem(PROBLEM.replace("a + b", "a - b")), Kinship.OPS),
        (problem(PROBLEM.replace("relu", "gelu")), Kinship.FAMILY),
        (problem(PROBLEM.replace("a + b", "a @ b")), Kinship.UNRELATED),
    ],
)
def test_levels_of_kinship(other, level):
    assert kinship(problem(), other) == kinship(other, problem()) == level


def test_a_comment_in_a_problem_file_does_not_split_its_history(memory):
    edited = problem(f"# Checked by Ann.\n{PROBLEM}")
    first = memory.record(bare(task=problem(), source="int a;", latency_ms=4))
    second = memory.record(bare(task=edited, source="int b;", latency_ms=2, parent=first.id))
    memory.record(
        bare(task=edited, source="int c;", latency_ms=1, applied=["c-hoist"], parent=second.id)
    )
    best = memory.record(
        bare(task=problem(), source="int d;", latency_ms=0.5, applied=["c-hoist"], parent=first.id)
    )
    assert second.speedup.parent == 2 and memory.attempt(second.id).task == edited
    assert (memory.evidence("c-hoist").wins, memory.evidence("c-hoist").tasks) == (2, 1)
    assert memory.suggest(task=edited).kernels[0] == best


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("gemma_rmsnorm", "normalisation"),
        ("GemmaRMSNorm", "normalisation"),
        ("sgemm_kernel", "matmul"),
        ("hgemmWarp2", "matmul"),
        ("conv2d_nhwc", "convolution"),
        ("ConvTranspose3d", "convolution"),
    ],
)
def test_a_name_says_what_is_computed(name, family):
    assert main_family(Task(name=name)) == main_family(task_of(name)) == family


@pytest.mark.parametrize(
    "name", ["convert_fp8", "ConvertLayout", "converge", "gemma", "gemma2_step"]
)
def test_a_word_that_only_starts_like_an_op_is_not_that_op(name):
    assert main_family(Task(name=name)) not in ("convolution", "matmul")


def test_the_at_sign_is_a_matmul_unless_it_decorates():
    assert main_family(problem()) == "activation"
    for product in ("a @ b", "a@b", "(a\n            @ b)"):
        assert main_family(problem(PROBLEM.replace("a + b", product))) == "matmul"


def test_only_the_model_says_what_is_computed_wherever_the_inputs_are_defined():
    model, inputs = PROBLEM.replace("a + b", "a @ b").split("def get_inputs")
    assert main_family(problem(f"def get_inputs{inputs}\n{model}")) == "matmul"
