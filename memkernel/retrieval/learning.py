"""Keeps all that is derived from an attempt in step with the attempt and its facts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sqlmodel import Session

from memkernel.knowledge import attempts, distil
from memkernel.knowledge.batch import Arrival, Batch
from memkernel.knowledge.change import read_change
from memkernel.knowledge.tables import AttemptRow
from memkernel.records import Attempt, Report, Trust
from memkernel.retrieval import blocks, values

# By attempt, the motifs to credit where that was settled in another memory.
Credited = Mapping[str, Sequence[str]]


def record_all(session: Session, reports: Sequence[Report], reporter: str, most: Trust) -> Batch:
    """Leaves what recording them one by one would. None is trusted more than `most`."""
    bare: Trust = "reported" if most == "verified" else most
    return admit(session, [Arrival(r, reporter, most if r.is_full else bare) for r in reports])


def admit(session: Session, arrivals: Sequence[Arrival], credited: Credited | None = None) -> Batch:
    batch = Batch(session, arrivals)
    views = [(r, batch.view(r.id), batch.view(r.parent) if r.parent else None) for r in batch.new]
    _learn(session, distil.Ledger(session), views, credited)
    return batch


def relearn(session: Session, row: AttemptRow, *, keep_credits: bool = False) -> Attempt:
    """After a new fact. Children too, since a bare latency is divided by its parent's."""
    divided = [c for c in attempts.children(session, row.id) if c.reported_trust != "verified"]
    affected, ledger = [row, *divided], distil.Ledger(session)
    credited = distil.credited(session, (r.id for r in affected)) if keep_credits else None
    blocks.forget(session, affected)
    shaken = {id for one in affected for id in ledger.undo(one)}
    parent = attempts.view(session, session.get_one(AttemptRow, row.parent)) if row.parent else None
    attempt = attempts.restate(session, row, parent)
    children = [(child, attempts.restate(session, child, attempt), attempt) for child in divided]
    _learn(session, ledger, [(row, attempt, parent), *children], credited)
    for id in shaken:
        distil.refound(session, id)
    return attempt


def _learn(
    session: Session,
    ledger: distil.Ledger,
    views: Iterable[tuple[AttemptRow, Attempt, Attempt | None]],
    credited: Credited | None,
) -> None:
    observed = []
    for row, attempt, parent in views:
        if attempt.retracted:
            continue
        change = read_change(session, attempt, parent)
        if credited is not None:
            change = replace(change, lessons=dict.fromkeys(credited[row.id]))
        ledger.distil(row, change)
        observed += [(row, one) for one in values.observations(row, attempt, parent, change)]
    ledger.close()
    blocks.observe(session, observed)
