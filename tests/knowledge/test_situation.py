from memkernel import Task
from memkernel.identity.ops import describe_task
from memkernel.knowledge.situation import Situation, task_tags
from tests.builders import PLAIN, SOFTMAX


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
