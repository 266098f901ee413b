"""Keeps all that is derived from an attempt in step with the attempt and its facts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from sqlmodel import Session

from memkernel.knowledge import attempts, distil, merging
from memkernel.knowledge.batch import Arrival, Batch
from memkernel.knowledge.change import read_change
from memkernel.knowledge.database import BEFORE_COMMIT, among
from memkernel.knowledge.tables import AttemptRow, CreditRow, MotifRow
from memkernel.records import BLAMELESS, Attempt, Report, Trust
from memkernel.retrieval import groups, params, toolchains, values

# By attempt, the motifs to credit, where that has been settled.
Credited = Mapping[str, Sequence[str]]
Viewed = tuple[AttemptRow, Attempt, Attempt | None]  # With its view and its parent's.


def record_all(session: Session, reports: Sequence[Report], reporter: str, most: Trust) -> Batch:
    """Leaves what recording them one by one would. None is trusted more than `most`."""
    bare: Trust = "reported" if most == "verified" else most
    return admit(session, [Arrival(r, reporter, most if r.is_full else bare) for r in reports])


def admit(session: Session, arrivals: Sequence[Arrival], credited: Credited | None = None) -> Batch:
    batch = Batch(session, arrivals)
    views = [(r, batch.view(r.id), batch.view(r.parent) if r.parent else None) for r in batch.new]
    learn(session, distil.Ledger(session, founding=credited is None), views, credited)
    return batch


def relearn(session: Session, row: AttemptRow, *, keep_credits: bool = False) -> Attempt:
    """After a new fact. Children too: they are read against its latency and its profile.

    With `keep_credits`, the fact comes from another memory, which has settled credits and examples.
    """
    _again(session, [row, *attempts.children(session, row.id)], founding=not keep_credits)
    return attempts.view(session, row)


def restated(session: Session, row: AttemptRow) -> Viewed:
    parent = attempts.view(session, session.get_one(AttemptRow, row.parent)) if row.parent else None
    return row, attempts.restate(session, row, parent), parent


def learn(
    session: Session, ledger: distil.Ledger, views: Iterable[Viewed], credited: Credited | None
) -> None:
    observed = []
    for row, attempt, parent in views:
        if attempt.retracted:
            continue
        change = read_change(session, attempt, parent)
        # Which motifs a diff shows depends on those of its day, so credit stays where it went.
        # Only a new verdict, which can make or unmake a repair, changes whether there is any.
        if credited is not None and (not ledger.founding or (credited[row.id] and change.lessons)):
            lessons = {id: change.lessons.get(id) for id in credited[row.id]}
            change = replace(change, lessons=lessons)
        change = ledger.distil(row, change)
        if attempt.verdict not in BLAMELESS:
            taught = chain(
                values.observations(row, attempt, change),
                params.observations(row, attempt, parent, change),
                toolchains.observations(attempt),
            )
            observed += [(row, one) for one in taught]
    ledger.close()
    groups.observe(session, observed)


def _again(session: Session, rows: Sequence[AttemptRow], *, founding: bool) -> None:
    """A parent must come before its children."""
    ledger = distil.Ledger(session, founding=founding)
    credited = distil.credited(session, (row.id for row in rows))
    groups.forget(session, rows)
    for row in rows:
        ledger.undo(row)
    learn(session, ledger, [restated(session, row) for row in rows], credited)


def _settle(session: Session) -> None:
    """Moves the evidence of motifs that this write has merged or parted."""
    for fact in session.info.pop("facts", ()):
        if fact.kind == "retract" and (row := session.get(MotifRow, fact.subject)):
            merging.unsettle(session, row)
            for twin in merging.retracted_with(session, row, fact.reporter, "author" in fact.body):
                attempts.add_fact(session, twin.id, "retract", fact.body)
                twin.retracted = True
    merging.regroup(session)
    if moved := session.info.pop("moved", None):
        credits = among(session, CreditRow, CreditRow.motif, moved.values())
        ids = {credit.attempt for credit in credits}
        rows = sorted(among(session, AttemptRow, AttemptRow.id, ids), key=lambda row: row.seq)
        _again(session, rows, founding=False)


BEFORE_COMMIT.append(_settle)
