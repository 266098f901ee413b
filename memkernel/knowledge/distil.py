"""Turns an attempt into motifs, examples and counted evidence, and takes all that back."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from sqlmodel import Session, col, select

from memkernel.knowledge import merging, motifs
from memkernel.knowledge.change import Change
from memkernel.knowledge.database import among, insert_all
from memkernel.knowledge.tables import (
    AttemptRow,
    CreditRow,
    ExampleRow,
    Json,
    MotifRow,
    SuggestionRow,
    TaskRow,
    digest,
)
from memkernel.knowledge.tags import main_family
from memkernel.knowledge.tallies import Counted, add
from memkernel.knowledge.tallies import tallies as tallies
from memkernel.records import Lesson, Task

_NOTICED = 5  # How far down a suggestion a reader who took nothing is assumed to have looked.


class Ledger:
    """Credits attempts one after another, and writes the credits and their counts at `close`.

    Without `founding` it makes no motif and no example, for a caller who has those already.
    """

    def __init__(self, session: Session, *, founding: bool = True) -> None:
        self._session, self.founding = session, founding
        self._motifs: dict[str, MotifRow | None] = {}  # A session does not remember a miss.
        self._families: dict[str, str] = {}
        self._credits: list[Json] = []
        self._examples: list[Json] = []
        self._undone: dict[tuple[str, str], ExampleRow] = {}
        self._steps: Counter[Counted] = Counter()

    def distil(self, row: AttemptRow, change: Change) -> Change:
        """Returns the change with survivors in place of their copies."""
        taken = self._by_survivor(change.lessons)
        bound = "".join(change.situation.of_kind("bound")[:1]).removeprefix("bound:")
        for id, named in self._by_survivor(self._ignored(row, taken)).items():
            self._credit(row, id, "ignored", named, bound)
        for id, named in taken.items():
            known, lesson = self._motif(id), change.lessons[named[0]]
            stage = lesson.stage if lesson else None
            finding = finding_of(row, known.body.get("stage", "refine") if known else stage)
            if finding in ("win", "loss", "inconclusive") and (hearsay := _hearsay(row)):
                finding = f"{hearsay} {finding}"
            # An imported motif rests on wins that were measured elsewhere, and are claimed here.
            imported = known and finding == "claimed win" and "measurement" in row.report
            for name in named if finding in ("win", "claimed win") else ():
                kept, lesson = self._undone.pop((row.id, name), None), change.lessons[name]
                if self.founding and lesson and not kept and (finding == "win" or imported):
                    self._add_example(row, name, lesson)
            self._credit(row, id, finding, named, bound)
        return replace(change, lessons=dict.fromkeys(taken))

    def undo(self, row: AttemptRow) -> None:
        """Its examples go at `close`, unless it has won again by then."""
        for credit in self._session.exec(select(CreditRow).filter_by(attempt=row.id)).all():
            self._count(row, credit.motif, credit.finding, credit.bound, -1)
            self._session.delete(credit)
        for example in self._session.exec(select(ExampleRow).filter_by(attempt=row.id)):
            self._undone[row.id, example.motif] = example
        self._session.flush()

    def close(self) -> None:
        insert_all(self._session, ExampleRow, self._examples)
        insert_all(self._session, CreditRow, self._credits)
        add(self._session, self._steps)
        for example in self._undone.values():
            self._session.delete(example)
        for id in {id for _, id in self._undone}:
            refound(self._session, id)

    def _motif(self, id: str) -> MotifRow | None:
        if id not in self._motifs:
            self._motifs[id] = self._session.get(MotifRow, id)
        return self._motifs[id]

    def _survivor(self, id: str) -> str:
        return ((motif := self._motif(id)) and motif.merged_into) or id

    def _by_survivor(self, ids: Iterable[str]) -> dict[str, list[str]]:
        named: dict[str, list[str]] = {}
        for id in sorted(ids):
            named.setdefault(self._survivor(id), []).append(id)
        return named

    def _ignored(self, row: AttemptRow, taken: dict[str, list[str]]) -> list[str]:
        """The motifs that were shown above the first one taken."""
        if row.suggestion is None:
            return []
        suggestion = self._session.get_one(SuggestionRow, row.suggestion)
        shown = [item["motif"] for item in suggestion.shown]
        places = (at for at, id in enumerate(shown) if taken and self._survivor(id) in taken)
        return shown[: next(places, _NOTICED)]

    def _credit(self, row: AttemptRow, id: str, finding: str, named: list[str], bound: str) -> None:
        credit = {"attempt": row.id, "motif": id, "finding": finding}
        self._credits.append(credit | {"named": named, "bound": bound})
        self._count(row, id, finding, bound, +1)

    def _count(self, row: AttemptRow, id: str, finding: str, bound: str, step: int) -> None:
        if row.task not in self._families:
            task = Task(**self._session.get_one(TaskRow, row.task).body)
            self._families[row.task] = main_family(task) or ""
        where = row.task, row.report["hardware"], self._families[row.task], bound
        self._steps[Counted(id, finding, *where)] += step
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
            found[credit.attempt] += credit.named
    return found


def refound(session: Session, id: str) -> None:
    """A learned motif shows its earliest standing example, and is withdrawn if it has none."""
    motif = session.get_one(MotifRow, id)
    if motif.origin == "attempt":
        examples = select(ExampleRow).filter_by(motif=id).order_by(col(ExampleRow.seq))
        first = session.exec(examples.limit(1)).first()
        if motif.withdrawn != (first is None):
            motif.withdrawn = first is None
            merging.unsettle(session, motif)
        # One that still shows the same example keeps any rewording.
        if first and first.body["provenance"] != motif.body["provenance"]:
            motifs.save(session, id, Lesson(**first.body))


def finding_of(row: AttemptRow, stage: str | None) -> str:
    if stage == row.stage != "refine" and row.verdict == "passed":
        return "win"  # All that a motif for drafts or repairs promises is a valid kernel.
    if row.setback:
        return "loss"
    return "win" if row.outcome == "faster" else row.outcome or "unmeasured"


def _hearsay(row: AttemptRow) -> str | None:
    """Such a result moves forecasts a little, but is no win and founds no motif."""
    return "claimed" if row.trust == "claimed" else "rewound" if row.report.get("rewound") else None
