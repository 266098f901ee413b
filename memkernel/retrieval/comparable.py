"""A task's attempts, in groups whose latencies may be compared, and the best of each."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

from sqlalchemy import String, cast, exists, func, select
from sqlalchemy.orm import aliased
from sqlmodel import Session, col

from memkernel.knowledge import attempts
from memkernel.knowledge.database import rows_among, run
from memkernel.knowledge.hardware import read_hardware, spelling
from memkernel.knowledge.tables import AttemptRow
from memkernel.records import Attempt, Trust

_CONTENDERS = 20
_LUCK = 1.5  # How far apart two runs may time one kernel.
_ROW: Any = AttemptRow
_HARDWARE = _ROW.report["hardware"].as_string()
# A second measurement stands in place of the first.
_THREADS = func.coalesce(
    *(cast(c["measurement", "threads"].as_string(), String) for c in (_ROW.standing, _ROW.report))
)
_CONFIRMED = _ROW.standing["verdict"].as_string().label("confirmed")
CONTEST = _ROW.id, _ROW.parent, _ROW.trust, _ROW.outcome, _ROW.setback, _ROW.latency_ms, _CONFIRMED


@dataclass(frozen=True)
class Group:
    """The attempts at one task on one hardware.

    A device is too coarse: it is the same for an SXM and a PCIe card, and for 2 threads and 64.
    """

    hardware: str
    threads: str | None
    attempts: int
    first: int  # The seq of its first attempt, which tells it from the task's other groups.
    conditions: tuple[Any, ...]


def groups(session: Session, task: str, device: str | None = None) -> list[Group]:
    """The one that was added to last comes first."""
    columns = _ROW.seq, _ROW.device, _HARDWARE.label("hardware"), _THREADS.label("threads")
    own = select(*columns).where(_ROW.task == task)
    rows = (own.where(_ROW.device == device) if device else own).subquery()
    by = rows.c.device, rows.c.hardware, rows.c.threads
    seqs = func.min(rows.c.seq).label("first"), func.max(rows.c.seq).label("last")
    counted = run(session, select(*by, func.count().label("number"), *seqs).group_by(*by))
    counts = defaultdict(set)
    for row in counted:
        if row.threads and read_hardware(row.hardware).kind != "gpu":
            counts[spelling(row.hardware)].add(row.threads)
    parts = defaultdict(list)
    for row in sorted(counted, key=lambda row: -row.last):
        name = spelling(row.hardware)
        parts[row.device, name, row.threads if len(counts[name]) > 1 else None].append(row)
    found = []
    for (device, name, threads), members in parts.items():
        conditions = [_ROW.task == task, _ROW.device == device]
        # Reading reports is the slow part, so do it only where it tells groups apart.
        if sum(key[0] == device for key in parts) > 1:
            conditions.append(_HARDWARE.in_({row.hardware for row in members}))
        if len(counts[name]) > 1:
            conditions.append(_THREADS.is_not_distinct_from(threads))
        number, first = sum(row.number for row in members), min(row.first for row in members)
        found.append(Group(members[0].hardware, threads, number, first, tuple(conditions)))
    return found


def latest(session: Session, group: Group, limit: int, offset: int) -> list[Attempt]:
    """Oldest first, with the retracted ones, since they may have children."""
    query = select(_ROW.id).where(*group.conditions).order_by(_ROW.seq.desc())
    ids = [id for (id,) in run(session, query.limit(limit).offset(offset))]
    rows = rows_among(session, AttemptRow, AttemptRow.id, ids)
    return attempts.views(session, sorted(rows, key=lambda row: row.seq))


def later(session: Session, group: Group, id: str) -> int | None:
    """How many of the group came after this attempt, or None if it is not one of them."""
    if not (own := run(session, select(_ROW.seq).where(_ROW.id == id, *group.conditions))):
        return None
    after = select(func.count()).where(_ROW.seq > own[0].seq, *group.conditions)
    return int(run(session, after)[0][0])


def best(session: Session, group: Group) -> Attempt | None:
    """Of the timed attempts with the highest trust, the leader."""
    return _best(session, group.conditions)


def best_on(session: Session, task: str, device: str) -> Attempt | None:
    """The best of one of the device's groups, without reading all their attempts."""
    return _best(session, (_ROW.task == task, _ROW.device == device))


def _best(session: Session, conditions: tuple[Any, ...]) -> Attempt | None:
    timed = select(*CONTEST).where(*conditions, *passing(), _ROW.latency_ms > 0)
    timed = timed.order_by(_ROW.latency_ms, _ROW.seq.desc()).limit(_CONTENDERS)
    for trust in get_args(Trust):
        if rows := run(session, timed.where(_ROW.trust == trust)):
            return attempts.view(session, session.get_one(AttemptRow, leader_first(rows)[0].id))
    return None


def leader_first(rows: Sequence[Any]) -> list[Any]:
    """A comparison in turns outranks a lower latency, which may be a quiet moment's luck.

    So does a run's final check: its best was timed against the one before, if not its parent.
    """
    peers = [row for row in rows if row.trust == rows[0].trust]
    beaten = {row.parent for row in peers if row.outcome == "faster"}
    gains = (r for r in peers if r.outcome in ("faster", None) or (r.confirmed and not r.setback))
    leader = next((row for row in gains if row.id not in beaten), rows[0])
    if (leader.latency_ms or math.inf) > _LUCK * (rows[0].latency_ms or math.inf):
        leader = rows[0]
    return [leader, *(row for row in rows if row is not leader and not row.setback)]


def last_passed(session: Session, group: Group) -> Attempt | None:
    query = select(_ROW).where(*group.conditions, *passing()).order_by(_ROW.seq.desc()).limit(1)
    return next(iter(attempts.views(session, run(session, query))), None)


@cache
def passing() -> tuple[Any, ...]:
    """Less any whose kernel the harness has found wrong."""
    other: Any = aliased(AttemptRow)
    refuted = exists().where(
        other.kernel == _ROW.kernel,
        other.task == _ROW.task,
        other.device == _ROW.device,
        other.verdict.in_(("incorrect", "rejected")),
        other.trust == "verified",
        ~other.retracted,
    )
    return _ROW.verdict == "passed", ~col(AttemptRow.retracted), ~refuted
