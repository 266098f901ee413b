"""The log of attempts, and the view of each that its later facts leave."""

import math
from collections.abc import Sequence
from typing import Any

from sqlmodel import Session, col, select

from memkernel.knowledge.database import find, rows_among, tick
from memkernel.knowledge.descriptions import TASKS, store_description
from memkernel.knowledge.hardware import spelling
from memkernel.knowledge.tables import (
    AttemptRow,
    CreditRow,
    FactRow,
    Json,
    KernelRow,
    MotifRow,
    TaskRow,
    digest,
)
from memkernel.knowledge.tags import describe_task, task_ops
from memkernel.records import BLAMELESS, Attempt, Outcome, Result, Task

# A bare speedup comes with no interval, so this much of it is taken to be noise.
BARE_NOISE = math.log(1.05)
# The kinds of fact that hold a second result, and how far each is trusted.
CONFIRMATIONS = {"confirm": "verified", "report": "reported", "claim": "claimed"}


def task_id(task: Task) -> str:
    # Without defaults, so that ids survive a new optional field.
    return digest(task.model_dump(mode="json", exclude_defaults=True))


def kernel_id(language: str, source: str | None, params: Json) -> str:
    return digest({"language": language, "source": source, "params": params})


def ops_id(task: Task) -> str | None:
    ops = task_ops(task)
    return digest(ops) if ops else None


def failed(verdict: str) -> bool:
    """Whether the kernel itself was at fault."""
    return verdict not in ("passed", *BLAMELESS)


def store_task(session: Session, task: Task) -> tuple[str, bool]:
    """Its id, and whether it is new."""
    id = task_id(task)
    if session.get(TaskRow, id):
        return id, False
    row = TaskRow(
        id=id,
        seq=tick(session),
        name=task.name,
        structure=task.structure,
        description=store_description(session, TASKS, describe_task(task)),
        ops=ops_id(task),
        body=task.model_dump(mode="json", exclude_defaults=True),
    )
    session.add(row)
    return id, True


def add_fact(session: Session, subject: str, kind: str, body: Json) -> None:
    who = session.info["reporter"]
    fact = FactRow(seq=tick(session), reporter=who, subject=subject, kind=kind, body=body)
    session.add(fact)
    session.info.setdefault("facts", []).append(fact)  # For what follows from them, at the commit.


def view(session: Session, row: AttemptRow) -> Attempt:
    task = Task(**session.get_one(TaskRow, row.task).body)
    return _view(row, task, session.get_one(KernelRow, row.kernel))


def views(session: Session, rows: Sequence[AttemptRow]) -> list[Attempt]:
    """In two statements, for attempts that are stored already."""
    tasks = rows_among(session, TaskRow, TaskRow.id, {row.task for row in rows})
    kernels = rows_among(session, KernelRow, KernelRow.id, {row.kernel for row in rows})
    task_of = {task.id: Task(**task.body) for task in tasks}
    kernel_of = {kernel.id: kernel for kernel in kernels}
    return [_view(row, task_of[row.task], kernel_of[row.kernel]) for row in rows]


def _view(row: AttemptRow, task: Task, kernel: KernelRow) -> Attempt:
    return Attempt(
        **(row.report | row.standing),
        task=task,
        source=kernel.source,
        params=kernel.params,
        id=row.id,
        created=row.created,
        reporter=row.reporter,
    )


def restate(session: Session, row: AttemptRow, parent: Attempt | None) -> Attempt:
    """Derives the row's standing afresh from its report, its facts and its parent's view."""
    row.standing = {"trust": row.reported_trust, "stage": row.stage}
    attempt = compared(view(session, row), parent if row.comparable else None)
    standing = first_standing(attempt)
    for fact in session.exec(select(FactRow).filter_by(subject=row.id).order_by(col(FactRow.seq))):
        if fact.kind == "retract":
            standing["retracted"] = True
        else:
            standing |= _confirmed(attempt, Result(**fact.body), attempt.speedup.parent)
            standing |= {"trust": CONFIRMATIONS[fact.kind]}
    row.standing = standing
    attempt = view(session, row)
    row.sqlmodel_update(derived_columns(attempt))
    return attempt


def compared(attempt: Attempt, parent: Attempt | None) -> Attempt:
    """With its speedup over its parent, where that can be known."""
    if attempt.speedup.parent or not (gain := _speedup(attempt, parent)):
        return attempt
    speedup = attempt.speedup.model_copy(update={"parent": gain})
    return attempt.model_copy(update={"speedup": speedup})


def first_standing(attempt: Attempt) -> Json:
    return {"trust": attempt.trust, "stage": attempt.stage, "speedup": attempt.speedup.model_dump()}


def derived_columns(attempt: Attempt) -> Json:
    found = outcome(attempt)
    return {
        "verdict": attempt.verdict,
        "trust": attempt.trust,
        "latency_ms": attempt.latency_ms,
        "outcome": found,
        "setback": found == "slower" or failed(attempt.verdict),
        "retracted": attempt.retracted,
    }


def _speedup(child: Attempt, parent: Attempt | None) -> float | None:
    if child.verdict != "passed" or child.ran_on == "interpreter":
        return None
    if child.measurement:  # Two runs of the harness were not timed in turns: never divide them.
        comparison = child.measurement.against.get("parent")
        return comparison.speedup if comparison else None
    if not (parent and parent.latency_ms and child.latency_ms):
        return None
    if parent.retracted or parent.measurement:
        return None
    alike = all(
        getattr(parent, field) == getattr(child, field) for field in ("task", "reporter", "trust")
    )
    ratio = parent.latency_ms / child.latency_ms
    same_hardware = spelling(parent.hardware) == spelling(child.hardware)
    return ratio if alike and same_hardware and 0 < ratio < math.inf else None


def _confirmed(attempt: Attempt, result: Result, gain: float | None) -> Json:
    fields: dict[str, Any] = result.model_dump(mode="json", exclude={"hardware"})
    timed = result.verdict == "passed" and result.ran_on != "interpreter"
    fields["speedup"]["parent"] = gain if timed else None
    if result.measurement:
        against = fields["measurement"]["against"]
        earlier = attempt.measurement.against if attempt.measurement and timed else {}
        for rival in ("parent", "best"):
            against.pop(rival, None)
            if rival in earlier:
                against[rival] = earlier[rival].model_dump()
    for kept in ("profile", "toolchain"):
        fields[kept] = fields[kept] or attempt.model_dump(mode="json", include={kept})[kept]
    return fields


def outcome(attempt: Attempt) -> Outcome | None:
    """How the attempt compares with its parent, if that is known."""
    if attempt.speedup.parent is None:
        return None
    gain = math.log(attempt.speedup.parent)
    bare: Outcome = "faster" if gain > 0 else "slower"
    return attempt.outcome("parent") or (bare if abs(gain) > BARE_NOISE else "inconclusive")


def children(session: Session, id: str) -> Sequence[AttemptRow]:
    return session.exec(select(AttemptRow).filter_by(parent=id, retracted=False)).all()


def listing(
    session: Session,
    text: str | None,
    task: str | None,
    motif: str | None,
    limit: int,
    offset: int,
    **equal: Any,
) -> list[Attempt]:
    given = {column: value for column, value in equal.items() if value is not None}
    query = select(AttemptRow).filter_by(retracted=False, **given)
    if task is not None:
        query = query.where(col(AttemptRow.task).in_(select(TaskRow.id).filter_by(name=task)))
    if text:
        named = select(TaskRow.id).where(col(TaskRow.name).icontains(text, autoescape=True))
        query = query.where(col(AttemptRow.task).in_(named))
    if motif is not None:
        row = find(session, MotifRow, motif, "motif")
        credited = select(CreditRow.attempt).where(
            CreditRow.motif == (row.merged_into or row.id),
            CreditRow.finding != "ignored",
        )
        query = query.where(col(AttemptRow.id).in_(credited))
    page = query.order_by(col(AttemptRow.seq).desc()).limit(limit).offset(offset)
    return views(session, session.exec(page).all())
