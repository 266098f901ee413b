"""Stores tasks, and texts that are embedded later, so that no write needs the embedding model."""

from memkernel.identity.ids import digest
from memkernel.identity.ops import describe_task
from memkernel.identity.tasks import task_id, task_keys
from memkernel.records import Task
from memkernel.store.tables import DescriptionRow, Json, TaskRow
from memkernel.store.transaction import Transaction

TASKS = "tasks"  # The partition for tasks. Motifs have one for each language.


def store_description(db: Transaction, partition: str, text: str) -> int:
    """Returns the description's seq. Equal texts share one, and so one vector."""
    if row := db.get(DescriptionRow, id := digest(partition, text)):
        return row.seq
    seq = db.tick()
    db.insert(DescriptionRow, [{"id": id, "seq": seq, "partition": partition, "text": text}])
    return seq


def store_task(db: Transaction, task: Task) -> bool:
    """Returns whether it is new."""
    if db.get(TaskRow, id := task_id(task)):
        return False
    body = task.model_dump(mode="json", exclude_defaults=True)
    row = {"id": id, "seq": db.tick(), "name": task.name, "body": body}
    db.insert(TaskRow, [row | task_columns(db, task)])
    return True


def task_columns(db: Transaction, task: Task) -> Json:
    """The columns that are derived from a task."""
    keys, description = task_keys(task), store_description(db, TASKS, describe_task(task))
    named = {"key": keys.key, "computation": keys.computation, "ops": keys.ops}
    return named | {"description": description}
