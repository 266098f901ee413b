import pytest

from memkernel import Task
from memkernel.identity.hardware import read_hardware
from memkernel.identity.ops import describe_task
from memkernel.knowledge.situation import Situation, task_tags
from tests.builders import PLAIN, SOFTMAX


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("H100", "nvidia hopper h100"),
        ("h100-sxm", "nvidia hopper h100"),
        ("NVIDIA H100 80GB HBM3", "nvidia hopper h100"),
        ("sm_90", "nvidia hopper sm 90"),
        ("NVIDIA GeForce RTX 3090", "nvidia ampere rtx3090"),
        ("RTX_2080_Ti", "nvidia turing rtx2080ti"),
        ("NVIDIA A10G", "nvidia ampere a10g"),
        ("AMD Instinct MI250X", "amd cdna2 mi250x"),
        ("AMD EPYC 7763 64-Core Processor", "amd-cpu zen3 amd epyc 7763 64 core processor"),
        ("Intel(R) Xeon(R) Gold 6338", "intel-cpu ice-lake intel xeon gold 6338"),
        ("Intel(R) Xeon(R) Processor", "intel-cpu intel xeon processor"),
        ("Acme Z1", "acme z1"),
    ],
)
def test_hardware_names(name, levels):
    assert " ".join(read_hardware(name).levels().values()) == levels


def test_a_description_gets_the_tags_of_a_traced_task():
    task = Task(name="x", ops=("aten._softmax", "Mul"), shapes=((4096, 1024),), dtype="torch.half")
    assert task_tags(task) == {
        "op:softmax",
        "op:mul",
        "family:softmax",
        "family:pointwise",
        "size:medium",
        "dtype:float16",
    }


def test_a_name_stands_in_for_missing_ops():
    assert "family:softmax" in task_tags(Task(name="23_Softmax"))


def test_renaming_and_resizing_keep_the_description():
    copy = SOFTMAX.model_copy(update={"name": "other", "shapes": ((8, 8),)})
    assert describe_task(copy) == describe_task(SOFTMAX)


def test_a_precondition_fails_only_where_it_can_be_known():
    needs = ["uses:threads", "bound:memory"]
    assert Situation(task=SOFTMAX).allows(needs, [])
    with_source = Situation(task=SOFTMAX, source=PLAIN, language="c")
    assert not with_source.allows(needs, [])
    assert with_source.allows(["bound:memory", "has:loop", "param:cols"], ["uses:threads"])
    assert not with_source.allows([], ["op:softmax"])
    assert not with_source.allows(["param:BLOCK"], [])
