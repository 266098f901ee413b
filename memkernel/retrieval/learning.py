"""Keeps all that is derived from an attempt in step with the attempt and its facts."""

from sqlmodel import Session

from memkernel.knowledge import attempts, distil
from memkernel.knowledge.change import read_change
from memkernel.knowledge.tables import AttemptRow
from memkernel.records import Attempt
from memkernel.retrieval import blocks, values


def learn(session: Session, row: AttemptRow) -> Attempt:
    parent = attempts.view(session, session.get_one(AttemptRow, row.parent)) if row.parent else None
    attempt = attempts.restate(session, row, parent)
    if not attempt.retracted:
        change = read_change(session, attempt, parent)
        distil.distil(session, row, change)
        values.learn(session, row, attempt, parent, change)
    return attempt


def relearn(session: Session, row: AttemptRow) -> Attempt:
    """After a new fact. Children too, since a bare latency is divided by its parent's."""
    divided = [c for c in attempts.children(session, row.id) if c.reported_trust != "verified"]
    shaken = set()
    for affected in (row, *divided):
        blocks.forget(session, affected)
        shaken |= distil.undo(session, affected)
        learn(session, affected)
    for id in shaken:
        distil.refound(session, id)
    return attempts.view(session, row)
