"""The best kernels known for a task or its nearest, and the pitfalls met there."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from sqlalchemy import ColumnElement, exists
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from memkernel.knowledge import attempts
from memkernel.knowledge.descriptions import TASKS
from memkernel.knowledge.hardware import read_hardware
from memkernel.knowledge.tables import AttemptRow, KernelRow, TaskRow
from memkernel.records import Attempt
from memkernel.retrieval.embedding import Vectors
from memkernel.retrieval.question import Reading
from memkernel.retrieval.search import Search

_KERNELS, _PITFALLS = 5, 10
_TASKS = 5
_PER_TASK = 20
_RELATED = 0.5  # The least similarity at which another task's kernels are worth showing.
_LUCK = 1.5  # How far apart two runs may time one kernel.
_Other = aliased(AttemptRow)


def precedents(
    session: Session, search: Search, reading: Reading, vector: Vectors
) -> tuple[list[Attempt], list[Attempt]]:
    """Kernels come from the closest circle of tasks that has any; pitfalls from closer ones too."""
    kernels: list[AttemptRow] = []
    setbacks: list[AttemptRow] = []
    for circle in _circles(session, search, reading, vector):
        kernels = _kernels(session, circle, reading)
        setbacks += [row for task in circle for row in _setbacks(session, task, reading)]
        if kernels:
            break
    return _views(session, kernels, _KERNELS), _views(session, setbacks, _PITFALLS)


def _circles(
    session: Session, search: Search, reading: Reading, vector: Vectors
) -> Iterator[list[str]]:
    """Ids of tasks: this one and its twins, then those with the same ops, then similar ones."""
    if task := reading.task:
        twins = _tasks(session, reading, col(TaskRow.structure) == (task.structure or ""))
        yield list(dict.fromkeys([attempts.task_id(task), *twins]))
        if ops := attempts.ops_id(task):
            yield _tasks(session, reading, col(TaskRow.ops) == ops)
    for seq, similarity in search.nearest(session, [TASKS], vector, _TASKS).items():
        if similarity >= _RELATED:
            yield _tasks(session, reading, col(TaskRow.description) == seq)


def _standing(task: object, reading: Reading) -> ColumnElement[bool]:
    wanted = col(AttemptRow.language).in_(reading.languages) & ~col(AttemptRow.retracted)
    return (col(AttemptRow.task) == task) & wanted


def _tasks(session: Session, reading: Reading, condition: ColumnElement[bool]) -> list[str]:
    query = select(TaskRow.id).where(condition, exists().where(_standing(TaskRow.id, reading)))
    if reading.task:
        query = query.order_by(col(TaskRow.name) != reading.task.name)
    return list(session.exec(query.order_by(col(TaskRow.seq).desc()).limit(_TASKS)))


def _kernels(session: Session, tasks: list[str], reading: Reading) -> list[AttemptRow]:
    """Latencies compare only on one task and device, so each such list's best comes first."""
    own = attempts.task_id(reading.task) if reading.task else None
    lists = [rows for task in tasks for rows in _by_device(session, task, reading)]

    def promise(rows: list[AttemptRow]) -> tuple[int, bool, bool, float]:
        best = rows[0]
        eager = best.standing["speedup"]["eager"] or 0
        return -_kinship(best, reading), best.trust != "verified", best.task != own, -eager

    lists.sort(key=promise)
    return [rows[0] for rows in lists] + [row for rows in lists for row in rows[1:]]


def _by_device(session: Session, task: str, reading: Reading) -> Iterator[list[AttemptRow]]:
    refuted = exists().where(
        col(_Other.kernel) == AttemptRow.kernel,
        col(_Other.task) == task,
        col(_Other.device) == AttemptRow.device,
        col(_Other.verdict).in_(("incorrect", "rejected")),
        col(_Other.trust) == "verified",
        ~col(_Other.retracted),
    )
    passed = _standing(task, reading) & (col(AttemptRow.verdict) == "passed")
    devices = session.exec(select(AttemptRow.device).where(passed).distinct()).all()
    for device in devices:
        query = select(AttemptRow).where(passed, AttemptRow.device == device, ~refuted)
        order = col(AttemptRow.trust) != "verified", col(AttemptRow.latency_ms).nulls_last()
        query = query.order_by(*order, col(AttemptRow.seq).desc()).limit(_PER_TASK)
        if rows := session.exec(query).all():
            yield _leader_first(rows)


def _leader_first(rows: Sequence[AttemptRow]) -> list[AttemptRow]:
    """A comparison in turns outranks a lower latency, which may be a quiet moment's luck."""
    peers = [row for row in rows if row.trust == rows[0].trust]
    beaten = {row.parent for row in peers if row.outcome == "faster"}
    leaders = (r for r in peers if r.id not in beaten and r.outcome in ("faster", None))
    leader = next(leaders, rows[0])
    if (leader.latency_ms or math.inf) > _LUCK * (rows[0].latency_ms or math.inf):
        leader = rows[0]
    return [leader, *(row for row in rows if row is not leader and not row.setback)]


def _kinship(row: AttemptRow, reading: Reading) -> int:
    if reading.hardware is None:
        return 0
    theirs, ours = read_hardware(row.report["hardware"]), read_hardware(reading.hardware)
    return len(theirs.levels().items() & ours.levels().items())


def _setbacks(session: Session, task: str, reading: Reading) -> Sequence[AttemptRow]:
    query = select(AttemptRow).where(_standing(task, reading)).filter_by(setback=True)
    return session.exec(query.order_by(col(AttemptRow.seq).desc()).limit(_PER_TASK)).all()


def _views(session: Session, rows: list[AttemptRow], count: int) -> list[Attempt]:
    return [attempts.view(session, row) for row in islice(_distinct(session, rows), count)]


def _distinct(session: Session, rows: list[AttemptRow]) -> Iterator[AttemptRow]:
    seen = set()
    for row in rows:
        kernel = session.get_one(KernelRow, row.kernel)
        # With neither source nor params, nothing says that two attempts ran the same kernel.
        identity = kernel.id if kernel.source or kernel.params else row.id
        if identity not in seen:
            seen.add(identity)
            yield row
