"""Turns an attempt into motifs, examples and counted evidence, and takes all that back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sqlalchemy import bindparam, distinct, func, text, update
from sqlmodel import Session, col, select

from memkernel.knowledge import motifs
from memkernel.knowledge.change import Change
from memkernel.knowledge.database import among, insert_all, rows_among, run
from memkernel.knowledge.tables import (
    AttemptRow,
    CreditRow,
    ExampleRow,
    Json,
    MotifRow,
    SuggestionRow,
    TallyRow,
    digest,
)
from memkernel.records import Evidence, Lesson

_NOTICED = 5  # How far down a suggestion a reader who took nothing is assumed to have looked.
_TALLY = ("motif", "finding", "task", "device")
# As text, which SQLite and PostgreSQL read alike; SQLAlchemy has an upsert for each.
_COUNT = text(
    "INSERT INTO tallies (motif, finding, task, device, attempts) "
    "VALUES (:motif, :finding, :task, :device, :attempts) "
    "ON CONFLICT (motif, finding, task, device) "
    "DO UPDATE SET attempts = tallies.attempts + excluded.attempts"
)
_OF_MOTIFS = col(TallyRow.motif).in_(bindparam("ids", expanding=True)), col(TallyRow.attempts) > 0
_SUMMED = col(TallyRow.motif), col(TallyRow.finding), col(TallyRow.device)
_SUMS = select(*_SUMMED, func.sum(TallyRow.attempts)).where(*_OF_MOTIFS).group_by(*_SUMMED)
_TASKS = (
    select(TallyRow.motif, func.count(distinct(col(TallyRow.task))))
    .where(*_OF_MOTIFS, col(TallyRow.finding).in_(("win", "loss")))
    .group_by(TallyRow.motif)
)
_TOUCH = update(MotifRow).filter_by(id=bindparam("motif")).values(changes=col(MotifRow.changes) + 1)


@dataclass
class Tally:
    """A motif's credits, by finding: win, loss or inconclusive, each of which may be `claimed`
    or `rewound`; unmeasured; or ignored."""

    findings: Counter[str] = field(default_factory=Counter)
    devices: set[str] = field(default_factory=set)
    tasks: int = 0
    examples: int = 0

    def evidence(self) -> Evidence:
        wins, losses = self.findings["win"], self.findings["loss"]
        return Evidence(wins=wins, losses=losses, tasks=self.tasks, examples=self.examples)


class Ledger:
    """Credits attempts one after another, and writes the credits and their counts at `close`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._motifs: dict[str, MotifRow | None] = {}  # A session does not remember a miss.
        self._credits: list[Json] = []
        self._examples: list[Json] = []
        self._steps: Counter[tuple[str, str, str, str]] = Counter()

    def distil(self, row: AttemptRow, change: Change) -> None:
        findings = dict.fromkeys(_ignored(self._session, row, change), "ignored")
        for id, lesson in change.lessons.items():
            known = self._motif(id)
            stage = lesson.stage if lesson else None
            findings[id] = _finding(row, known.body.get("stage", "refine") if known else stage)
            if findings[id] in ("win", "loss", "inconclusive") and (hearsay := _hearsay(row)):
                findings[id] = f"{hearsay} {findings[id]}"
            # An imported motif rests on wins that were measured elsewhere, and are claimed here.
            imported = known and findings[id] == "claimed win" and "measurement" in row.report
            if lesson and (findings[id] == "win" or imported):
                self._add_example(row, id, lesson)
        for id, finding in findings.items():
            self._credits.append({"attempt": row.id, "motif": id, "finding": finding})
            self._count(row, id, finding, +1)

    def undo(self, row: AttemptRow) -> set[str]:
        """Returns the motifs that lost an example, for `refound`."""
        credits = self._session.exec(select(CreditRow).filter_by(attempt=row.id)).all()
        examples = self._session.exec(select(ExampleRow).filter_by(attempt=row.id)).all()
        for credit in credits:
            self._count(row, credit.motif, credit.finding, -1)
        for derived in (*credits, *examples):
            self._session.delete(derived)
        self._session.flush()
        return {example.motif for example in examples}

    def close(self) -> None:
        insert_all(self._session, ExampleRow, self._examples)
        insert_all(self._session, CreditRow, self._credits)
        if steps := [
            dict(zip(_TALLY, key, strict=True), attempts=n) for key, n in self._steps.items()
        ]:
            connection = self._session.connection()
            connection.execute(_COUNT, steps)
            connection.execute(_TOUCH, [{"motif": id} for id in {key[0] for key in self._steps}])

    def _motif(self, id: str) -> MotifRow | None:
        if id not in self._motifs:
            self._motifs[id] = self._session.get(MotifRow, id)
        return self._motifs[id]

    def _count(self, row: AttemptRow, id: str, finding: str, step: int) -> None:
        self._steps[id, finding, row.task, row.device] += step
        if finding == "win" and (motif := self._motif(id)):
            motif.wins += step

    def _add_example(self, row: AttemptRow, id: str, lesson: Lesson) -> None:
        motif = self._motifs[id] = self._motif(id) or motifs.save(self._session, id, lesson)
        example = {"id": digest(id, row.id), "seq": row.seq, "motif": id, "attempt": row.id}
        self._examples.append(example | {"body": motifs.body(lesson)})
        if motif.withdrawn:
            insert_all(self._session, ExampleRow, self._examples)
            self._examples = []
            refound(self._session, id)


def credited(session: Session, attempts: Iterable[str]) -> dict[str, list[str]]:
    """The motifs that each attempt was found to apply."""
    found: dict[str, list[str]] = {id: [] for id in attempts}
    for credit in among(session, CreditRow, CreditRow.attempt, found):
        if credit.finding != "ignored":
            found[credit.attempt].append(credit.motif)
    return found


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


def _finding(row: AttemptRow, stage: str | None) -> str:
    if stage == row.stage != "refine" and row.verdict == "passed":
        return "win"  # All that a motif for drafts or repairs promises is a valid kernel.
    if row.setback:
        return "loss"
    return "win" if row.outcome == "faster" else row.outcome or "unmeasured"


def _hearsay(row: AttemptRow) -> str | None:
    """Such a result moves forecasts a little, but is no win and founds no motif."""
    return "claimed" if row.trust == "claimed" else "rewound" if row.report.get("rewound") else None


def _ignored(session: Session, row: AttemptRow, change: Change) -> list[str]:
    """The motifs that were shown above the first one taken."""
    if row.suggestion is None:
        return []
    shown = [item["motif"] for item in session.get_one(SuggestionRow, row.suggestion).shown]
    taken = [place for place, id in enumerate(shown) if id in change.lessons]
    return shown[: min(taken, default=_NOTICED)]


def tallies(session: Session, ids: Sequence[str]) -> dict[str, Tally]:
    found = {id: Tally() for id in ids}
    if not ids:
        return found
    for id, finding, device, attempts in run(session, _SUMS, ids=ids):
        found[id].findings[finding] += attempts
        if finding in ("win", "loss", "inconclusive"):
            found[id].devices.add(device)
    for id, count in run(session, _TASKS, ids=ids):
        found[id].tasks = count
    for id, count in rows_among(session, (MotifRow.id, MotifRow.sightings), MotifRow.id, ids):
        found[id].examples = count
    return found
