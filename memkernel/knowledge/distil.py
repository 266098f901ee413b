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
from memkernel.records import Attempt, Evidence, Lesson

_NOTICED = 5  # How far down a suggestion a reader who took nothing is assumed to have looked.


@dataclass
class Tally:
    """A motif's credits, by finding: win, loss, inconclusive, unmeasured or ignored."""

    findings: Counter[str] = field(default_factory=Counter)
    devices: set[str] = field(default_factory=set)
    tasks: int = 0

    def evidence(self) -> Evidence:
        return Evidence(wins=self.findings["win"], losses=self.findings["loss"], tasks=self.tasks)


def distil(session: Session, row: AttemptRow, attempt: Attempt, change: Change) -> None:
    finding = _finding(row, attempt)
    for id, lesson in change.lessons.items():
        if finding == "win" and lesson:
            _add_example(session, row, id, lesson)
    credits = dict.fromkeys(_ignored(session, row, change), "ignored")
    for id, found in (credits | dict.fromkeys(change.lessons, finding)).items():
        credit = CreditRow(attempt=row.id, motif=id, finding=found)
        session.add(credit)
        _count(session, row, credit, +1)


def undo(session: Session, row: AttemptRow) -> set[str]:
    """Returns the motifs that lost an example, for `refound`."""
    for credit in session.exec(select(CreditRow).filter_by(attempt=row.id)).all():
        _count(session, row, credit, -1)
        session.delete(credit)
    examples = session.exec(select(ExampleRow).filter_by(attempt=row.id)).all()
    for example in examples:
        session.delete(example)
    session.flush()
    return {example.motif for example in examples}


def refound(session: Session, id: str) -> None:
    """A learned motif shows its earliest standing example, and is withdrawn if it has none."""
    motif = session.get_one(MotifRow, id)
    if motif.origin == "attempt":
        examples = select(ExampleRow).filter_by(motif=id).order_by(col(ExampleRow.seq))
        first = session.exec(examples.limit(1)).first()
        motif.withdrawn = first is None
        if first:
            motifs.save(session, id, Lesson(**first.body))


def _finding(row: AttemptRow, attempt: Attempt) -> str:
    if attempt.stage == "repair" and attempt.verdict == "passed":
        return "win"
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


def _count(session: Session, row: AttemptRow, credit: CreditRow, step: int) -> None:
    key = {"motif": credit.motif, "finding": credit.finding, "task": row.task, "device": row.device}
    tally = session.get(TallyRow, key) or TallyRow(**key, attempts=0)
    tally.attempts += step
    session.add(tally)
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
