"""Which of a task's attempts on one hardware is the best."""

import math
from collections.abc import Sequence
from typing import Any, get_args

from sqlalchemy import exists, select
from sqlalchemy.orm import aliased

from memkernel.records import Attempt, Trust
from memkernel.store import attempts
from memkernel.store.tables import AttemptRow
from memkernel.store.transaction import Transaction

_CONTENDERS = 20
_LUCK = 1.5  # How far apart two runs may time one kernel.
_ROW: Any = AttemptRow
_OTHER: Any = aliased(AttemptRow)
_CONFIRMED = _ROW.standing["verdict"].as_string().label("confirmed")
_REFUTED = exists().where(
    _OTHER.code == _ROW.code,
    _OTHER.task_key == _ROW.task_key,
    _OTHER.device == _ROW.device,
    _OTHER.verdict.in_(("incorrect", "rejected")),
    _OTHER.trust == "verified",
    ~_OTHER.retracted,
)
# The columns that `leader_first` needs.
CONTEST = _ROW.id, _ROW.parent, _ROW.trust, _ROW.outcome, _ROW.setback, _ROW.latency_ms, _CONFIRMED
# An attempt does not count as passed if the harness has found the same code wrong.
PASSING = _ROW.verdict == "passed", ~_ROW.retracted, ~_REFUTED


def best(db: Transaction, *conditions: Any) -> Attempt | None:
    """The leader among the timed attempts with the highest trust."""
    timed = select(*CONTEST).where(*conditions, *PASSING, _ROW.latency_ms > 0)
    timed = timed.order_by(_ROW.latency_ms, _ROW.seq.desc()).limit(_CONTENDERS)
    for trust in get_args(Trust):
        if rows := db.rows(timed.where(_ROW.trust == trust)):
            return attempts.find(db, leader_first(rows)[0].id)
    return None


def leader_first(rows: Sequence[Any]) -> list[Any]:
    """Takes attempts in order of latency, and puts the best first.

    A lower latency may be the luck of a quiet moment, so an attempt that was timed in turns with
    its rivals, or that passed a run's final check, comes before it.
    """
    peers = [row for row in rows if row.trust == rows[0].trust]
    beaten = {row.parent for row in peers if row.outcome == "faster"}
    gains = (r for r in peers if r.outcome in ("faster", None) or (r.confirmed and not r.setback))
    leader = next((row for row in gains if row.id not in beaten), rows[0])
    if (leader.latency_ms or math.inf) > _LUCK * (rows[0].latency_ms or math.inf):
        leader = rows[0]
    return [leader, *(row for row in rows if row is not leader and not row.setback)]
