"""Credits, counted: reading a motif's counts takes no longer as attempts and tasks pile up."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import bindparam, text, update
from sqlmodel import Session, col, select

from memkernel.knowledge.database import rows_among, run
from memkernel.knowledge.hardware import read_hardware
from memkernel.knowledge.tables import MotifRow, TallyRow, TotalRow
from memkernel.records import Evidence

_DECISIVE = ("win", "loss")
# As text, which SQLite and PostgreSQL read alike; SQLAlchemy has an upsert for each.
_TALLY = text(
    "INSERT INTO tallies (motif, finding, task, device, attempts) "
    "VALUES (:motif, :finding, :task, :device, :step) "
    "ON CONFLICT (motif, finding, task, device) "
    "DO UPDATE SET attempts = tallies.attempts + excluded.attempts"
)
_TOTAL = text(
    "INSERT INTO totals (motif, finding, hardware, family, bound, number) "
    "VALUES (:motif, :finding, :hardware, :family, :bound, :step) "
    "ON CONFLICT (motif, finding, hardware, family, bound) "
    "DO UPDATE SET number = totals.number + excluded.number"
)
_DECIDED = select(TallyRow.attempts).where(
    col(TallyRow.motif) == bindparam("motif"),
    (col(TallyRow.finding) == "win") | (col(TallyRow.finding) == "loss"),
    col(TallyRow.task) == bindparam("task"),
)
_TOUCH = update(MotifRow).filter_by(id=bindparam("motif")).values(changes=col(MotifRow.changes) + 1)


class Counted(NamedTuple):
    motif: str
    finding: str
    task: str = ""
    hardware: str = ""
    family: str = ""
    bound: str = ""


@dataclass
class Tally:
    """A motif's credits, by finding: win, loss or inconclusive, each of which may be `claimed`
    or `rewound`; unmeasured; or ignored."""

    findings: Counter[str] = field(default_factory=Counter)
    hardware: Counter[str] = field(default_factory=Counter)  # Of the first three, as reported.
    families: set[str] = field(default_factory=set)  # Of wins and losses; "" where unknown.
    bounds: set[str] = field(default_factory=set)
    tasks: int = 0
    examples: int = 0

    def evidence(self) -> Evidence:
        wins, losses = self.findings["win"], self.findings["loss"]
        return Evidence(wins=wins, losses=losses, tasks=self.tasks, examples=self.examples)


def add(session: Session, steps: Mapping[Counted, int]) -> None:
    if not steps:
        return
    rows = [
        key._asdict() | {"device": read_hardware(key.hardware).device, "step": step}
        for key, step in steps.items()
    ]
    decided: Counter[tuple[str, str]] = Counter()
    for key, step in steps.items():
        decided[key.motif, key.task] += step * (key.finding in _DECISIVE)
    tasks = []
    for (motif, task), step in decided.items():
        had = sum(n for (n,) in run(session, _DECIDED, motif=motif, task=task)) if step else 0
        if change := (had + step > 0) - (had > 0):
            tasks.append(Counted(motif, "task")._asdict() | {"step": change})
    connection = session.connection()
    connection.execute(_TALLY, rows)
    connection.execute(_TOTAL, rows + tasks)
    connection.execute(_TOUCH, [{"motif": id} for id in {key.motif for key in steps}])


def tallies(session: Session, ids: Sequence[str]) -> dict[str, Tally]:
    """A copy has its survivor's."""
    pairs = rows_among(session, (MotifRow.id, MotifRow.merged_into), MotifRow.id, ids)
    survivors = {id: id for id in ids} | {id: into for id, into in pairs if into}
    found = {id: Tally() for id in survivors.values()}
    for row in rows_among(session, TotalRow, TotalRow.motif, found):
        tally = found[row.motif]
        if row.finding == "task":
            tally.tasks = row.number
        elif row.number:
            tally.findings[row.finding] += row.number
            if row.finding in (*_DECISIVE, "inconclusive"):
                tally.hardware[row.hardware] += row.number
            if row.finding in _DECISIVE:
                tally.families.add(row.family)
                tally.bounds.add(row.bound)
    for id, count in rows_among(session, (MotifRow.id, MotifRow.sightings), MotifRow.id, found):
        found[id].examples = count
    return {id: found[survivor] for id, survivor in survivors.items()}
