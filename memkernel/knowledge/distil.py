"""Turns an attempt into motifs, examples and counted evidence, and takes all that back."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import distinct, func
from sqlmodel import Session, col, select

from memkernel.knowledge import motifs
from memkernel.knowledge.change import Change
from memkernel.knowledge.tables import (
    AttemptRow,
    CreditRow,
    ExampleRow,
    MotifRow,
    SuggestionRow,
    TallyRow,
    digest,
)
from memkernel.records import Evidence, Lesson

_NOTICED = 5  # How far down a suggestion a reader who took nothing is assumed to have looked.


@dataclass
class Tally:
    """A motif's credits, by finding: win, loss, inconclusive, unmeasured or ignored."""

    findings: Counter[str] = field(default_factory=Counter)
    devices: set[str] = field(default_factory=set)
    tasks: int = 0

    def evidence(self) -> Evidence:
        return Evidence(wins=self.findings["win"], losses=self.findings["loss"], tasks=self.tasks)


def distil(session: Session, row: AttemptRow, change: Change) -> None:
    findings = dict.fromkeys(_ignored(session, row, change), "ignored")
    for id, lesson in change.lessons.items():
        known = session.get(MotifRow, id)
        findings[id] = _finding(row, motifs.view(known) if known else lesson)
        if findings[id] == "win" and lesson:
            _add_example(session, row, id, lesson)
    credits = [CreditRow(attempt=row.id, motif=id, finding=found) for id, found in findings.items()]
    _count(session, row, credits, +1)
    session.add_all(credits)


def undo(session: Session, row: AttemptRow) -> set[str]:
    """Returns the motifs that lost an example, for `refound`."""
    credits = session.exec(select(CreditRow).filter_by(attempt=row.id)).all()
    _count(session, row, credits, -1)
    examples = session.exec(select(ExampleRow).filter_by(attempt=row.id)).all()
    for derived in (*credits, *examples):
        session.delete(derived)
    session.flush()
    return {example.motif for example in examples}


def refound(session: Session, id: str) -> None:
    """A learned motif shows its earliest standing example, and is withdrawn if it has none."""
    motif = session.get_one(MotifRow, id)
    if motif.origin == "attempt":
        examples = select(ExampleRow).filter_by(motif=id).order_by(col(ExampleRow.seq))
        first = session.exec(examples.limit(1)).first()
        motif.withdrawn = first is None
        # One that still shows the same example keeps any rewording.
        if first and first.body["provenance"] != motif.body["provenance"]:
            motifs.save(session, id, Lesson(**first.body))


def _finding(row: AttemptRow, motif: Lesson | None) -> str:
    if motif and motif.stage == row.stage != "refine" and row.verdict == "passed":
        return "win"  # All that a motif for drafts or repairs promises is a valid kernel.
    if row.setback:
        return "loss"
    return "win" if row.outcome == "faster" else row.outcome or "unmeasured"


def _add_example(session: Session, row: AttemptRow, id: str, lesson: Lesson) -> None:
    motif = session.get(MotifRow, id) or motifs.save(session, id, lesson)
    body = motifs.body(lesson)
    session.add(ExampleRow(id=digest(id, row.id), seq=row.seq, motif=id, attempt=row.id, body=body))
    if motif.withdrawn:
        refound(session, id)


def _ignored(session: Session, row: AttemptRow, change: Change) -> list[str]:
    """The motifs that were shown above the first one taken."""
    if row.suggestion is None:
        return []
    shown = [item["motif"] for item in session.get_one(SuggestionRow, row.suggestion).shown]
    taken = [place for place, id in enumerate(shown) if id in change.lessons]
    return shown[: min(taken, default=_NOTICED)]


def _count(session: Session, row: AttemptRow, credits: Sequence[CreditRow], step: int) -> None:
    here = {"task": row.task, "device": row.device}
    credited = col(TallyRow.motif).in_([credit.motif for credit in credits])
    rows = session.exec(select(TallyRow).filter_by(**here).where(credited))
    known = {(tally.motif, tally.finding): tally for tally in rows}
    for credit in credits:
        if tally := known.get((credit.motif, credit.finding)):
            tally.attempts += step
        else:
            session.add(TallyRow(motif=credit.motif, finding=credit.finding, attempts=1, **here))
        if credit.finding == "win" and (motif := session.get(MotifRow, credit.motif)):
            motif.wins += step


def tallies(session: Session, ids: Sequence[str]) -> dict[str, Tally]:
    found = {id: Tally() for id in ids}
    wanted = col(TallyRow.motif).in_(ids) & (col(TallyRow.attempts) > 0)
    key = (col(TallyRow.motif), col(TallyRow.finding), col(TallyRow.device))
    sums = select(*key, func.sum(TallyRow.attempts)).where(wanted).group_by(*key)
    for id, finding, device, attempts in session.exec(sums):
        found[id].findings[finding] += attempts
        if finding in ("win", "loss", "inconclusive"):
            found[id].devices.add(device)
    tasks = select(TallyRow.motif, func.count(distinct(col(TallyRow.task))))
    decided = tasks.where(wanted, col(TallyRow.finding).in_(("win", "loss")))
    for id, count in session.exec(decided.group_by(TallyRow.motif)):
        found[id].tasks = count
    return found
