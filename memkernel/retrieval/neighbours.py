"""The best kernels known for a task or its nearest, and the pitfalls met there."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, get_args

from sqlalchemy import bindparam, exists, func, select
from sqlmodel import Session, col

from memkernel.knowledge import attempts
from memkernel.knowledge.database import rows_among, run
from memkernel.knowledge.descriptions import TASKS
from memkernel.knowledge.hardware import read_hardware
from memkernel.knowledge.tables import AttemptRow, TaskRow
from memkernel.records import Attempt, Language
from memkernel.retrieval.comparable import CONTEST, leader_first, passing
from memkernel.retrieval.embedding import Vectors
from memkernel.retrieval.question import Reading
from memkernel.retrieval.search import Search

_KERNELS, _PITFALLS = 5, 10
_TASKS = 5
_PER_TASK = 20
_RELATED = 0.5  # The least similarity at which another task's kernels are worth showing.
# With neither source nor params, nothing says that two attempts ran the same kernel.
_BLANK = {attempts.kernel_id(one, blank, {}) for one in get_args(Language) for blank in (None, "")}
_STANDING = (
    col(AttemptRow.language).in_(bindparam("languages", expanding=True)),
    ~col(AttemptRow.retracted),
)
_SETBACKS = (
    select(col(AttemptRow.id), col(AttemptRow.kernel))
    .where(*_STANDING)
    .filter_by(task=bindparam("task"), setback=True)
    .order_by(col(AttemptRow.seq).desc())
    .limit(_PER_TASK)
)
Brief = Any  # A few columns of an attempt: most of those that are read are never shown.


def precedents(
    session: Session, search: Search, reading: Reading, vector: Vectors
) -> tuple[list[Attempt], list[Attempt]]:
    """Kernels come from the closest circle of tasks that has any; pitfalls from closer ones too."""
    kernels: list[str] = []
    setbacks: list[Brief] = []
    for circle in _circles(session, search, reading, vector):
        kernels = _distinct(_kernels(session, circle, reading))[:_KERNELS]
        for task in circle:
            setbacks += run(session, _SETBACKS, task=task, languages=reading.languages)
        if kernels:
            break
    pitfalls = _distinct(setbacks)[:_PITFALLS]
    rows = rows_among(session, AttemptRow, AttemptRow.id, {*kernels, *pitfalls})
    views = {view.id: view for view in attempts.views(session, rows)}
    return [views[id] for id in kernels], [views[id] for id in pitfalls]


def _circles(
    session: Session, search: Search, reading: Reading, vector: Vectors
) -> Iterator[list[str]]:
    """Ids of tasks: this one and its twins, then those with the same ops, then similar ones."""
    if task := reading.task:
        twins = _tasks(session, reading, "structure", task.structure or "")
        yield list(dict.fromkeys([attempts.task_id(task), *twins]))
        if ops := attempts.ops_id(task):
            yield _tasks(session, reading, "ops", ops)
    for seq, similarity in search.nearest(session, [TASKS], vector, _TASKS).items():
        if similarity >= _RELATED:
            yield _tasks(session, reading, "description", seq)


def _tasks(session: Session, reading: Reading, column: str, value: object) -> list[str]:
    name = reading.task.name if reading.task else ""
    rows = run(session, _tasks_by(column), value=value, name=name, languages=reading.languages)
    return [row.id for row in rows]


@cache  # Building a statement takes longer than running it.
def _tasks_by(column: str) -> Any:
    tried = exists().where(col(AttemptRow.task) == TaskRow.id, *_STANDING)
    query = select(col(TaskRow.id)).where(getattr(TaskRow, column) == bindparam("value"), tried)
    order = col(TaskRow.name) != bindparam("name"), col(TaskRow.seq).desc()
    return query.order_by(*order).limit(_TASKS)


def _kernels(session: Session, tasks: list[str], reading: Reading) -> list[Brief]:
    """Latencies compare only on one task and device, so each such list's best comes first."""
    own = attempts.task_id(reading.task) if reading.task else None
    lists = [rows for task in tasks for rows in _by_device(session, task, reading)]

    def promise(rows: list[Brief]) -> tuple[int, bool, bool, float]:
        best = rows[0]
        kinship = _kinship(best.hardware, reading)
        return -kinship, best.trust != "verified", best.task != own, -(best.eager or 0)

    lists.sort(key=promise)
    return [rows[0] for rows in lists] + [row for rows in lists for row in rows[1:]]


def _by_device(session: Session, task: str, reading: Reading) -> list[list[Brief]]:
    lists = defaultdict(list)
    for row in run(session, _fastest(), task=task, languages=reading.languages):
        lists[row.device].append(row)
    return [leader_first(rows) for rows in lists.values()]


@cache
def _fastest() -> Any:
    """A task's best attempts on each device, less any whose kernel the harness found wrong."""
    row: Any = AttemptRow
    order = row.trust != "verified", row.latency_ms.nulls_last(), row.seq.desc()
    place = func.row_number().over(partition_by=row.device, order_by=order).label("place")
    passed = row.task == bindparam("task"), *_STANDING, *passing()
    ranked = select(row.id, place).where(*passed).subquery()
    hardware = row.report["hardware"].as_string().label("hardware")
    eager = row.standing["speedup", "eager"].as_float().label("eager")
    query = select(*CONTEST, row.task, row.kernel, row.device, hardware, eager)
    query = query.join(ranked, ranked.c.id == row.id).where(ranked.c.place <= _PER_TASK)
    return query.order_by(row.device, ranked.c.place)


def _kinship(hardware: str, reading: Reading) -> int:
    if reading.hardware is None:
        return 0
    theirs, ours = read_hardware(hardware), read_hardware(reading.hardware)
    return len(theirs.levels().items() & ours.levels().items())


def _distinct(rows: list[Brief]) -> list[str]:
    """The id of the first attempt of each kernel."""
    first: dict[str, str] = {}
    for row in rows:
        first.setdefault(row.id if row.kernel in _BLANK else row.kernel, row.id)
    return list(first.values())
