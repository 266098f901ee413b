"""The log of attempts, and the view of each that its later facts leave."""

import math
from collections.abc import Sequence
from typing import Any

from sqlmodel import Session, col, select

from memkernel.errors import InputError
from memkernel.knowledge.database import find, tick
from memkernel.knowledge.descriptions import TASKS, store_description
from memkernel.knowledge.hardware import read_hardware, spelling
from memkernel.knowledge.tables import (
    AttemptRow,
    CreditRow,
    FactRow,
    Json,
    KernelRow,
    MotifRow,
    SuggestionRow,
    TaskRow,
    digest,
    new_id,
)
from memkernel.knowledge.tags import describe_task, task_ops
from memkernel.records import BLAMELESS, Attempt, Outcome, Report, Result, Stage, Task

# A bare speedup comes with no interval, so this much of it is taken to be noise.
BARE_NOISE = math.log(1.05)


def task_id(task: Task) -> str:
    # Without defaults, so that ids survive a new optional field.
    return digest(task.model_dump(mode="json", exclude_defaults=True))


def ops_id(task: Task) -> str | None:
    ops = task_ops(task)
    return digest(ops) if ops else None


def append(session: Session, report: Report, reporter: str) -> tuple[AttemptRow, bool]:
    """Returns the attempt's row, and False if its key had been recorded before."""
    report = _with_full_ids(session, report)
    trust = "verified" if report.measurement else "reported"
    body = set(Report.model_fields) - {"task", "source", "params"}
    row = AttemptRow(
        id=new_id("a"),
        seq=tick(session),
        reporter=reporter,
        key=report.key,
        run=report.run,
        task=_store_task(session, report.task),
        kernel=_store_kernel(session, report),
        parent=report.parent,
        suggestion=report.suggestion,
        language=report.language,
        stage=report.stage or _stage(session, report.parent),
        device=read_hardware(report.hardware).device,
        reported_trust=trust,
        report=report.model_dump(mode="json", include=body, exclude_defaults=True),
        verdict=report.verdict,
        trust=trust,
    )
    if earlier := _earlier(session, row):
        return earlier, False
    session.flush()
    session.add(row)
    return row, True


def _with_full_ids(session: Session, report: Report) -> Report:
    applied = (find(session, MotifRow, id).id for id in report.applied)
    return report.model_copy(
        update={
            "parent": report.parent and find(session, AttemptRow, report.parent).id,
            "suggestion": report.suggestion and find(session, SuggestionRow, report.suggestion).id,
            "applied": tuple(dict.fromkeys(applied)),
        }
    )


def _stage(session: Session, parent: str | None) -> Stage:
    if parent is None:
        return "draft"
    return "repair" if failed(session.get_one(AttemptRow, parent).verdict) else "refine"


def failed(verdict: str) -> bool:
    """Whether the kernel itself was at fault."""
    return verdict not in ("passed", *BLAMELESS)


def _earlier(session: Session, row: AttemptRow) -> AttemptRow | None:
    if row.key is None:
        return None
    same_key = select(AttemptRow).filter_by(reporter=row.reporter, key=row.key)
    old = session.exec(same_key).first()
    if old and (old.task, old.kernel, old.report) != (row.task, row.kernel, row.report):
        raise InputError(
            f"The key {row.key!r} already names another attempt, {old.id}. "
            "Give each attempt its own key, and change nothing in a retry."
        )
    return old


def _store_task(session: Session, task: Task) -> str:
    id = task_id(task)
    if session.get(TaskRow, id) is None:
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
    return id


def _store_kernel(session: Session, report: Report) -> str:
    kernel = report.model_dump(include={"language", "source", "params"})
    id = digest(kernel)
    if session.get(KernelRow, id) is None:
        session.add(KernelRow(id=id, **kernel))
    return id


def add_fact(session: Session, subject: str, kind: str, body: Json) -> None:
    session.add(FactRow(seq=tick(session), subject=subject, kind=kind, body=body))


def view(session: Session, row: AttemptRow) -> Attempt:
    kernel = session.get_one(KernelRow, row.kernel)
    return Attempt(
        **(row.report | row.standing),
        task=Task(**session.get_one(TaskRow, row.task).body),
        source=kernel.source,
        params=kernel.params,
        id=row.id,
        created=row.created,
        reporter=row.reporter,
    )


def restate(session: Session, row: AttemptRow, parent: Attempt | None) -> Attempt:
    """Derives the row's standing afresh from its report, its facts and its parent's view."""
    row.standing = {"trust": row.reported_trust, "stage": row.stage}
    attempt = view(session, row)
    gain = attempt.speedup.parent or _speedup(attempt, parent)
    standing = row.standing | {"speedup": attempt.speedup.model_dump() | {"parent": gain}}
    for fact in session.exec(select(FactRow).filter_by(subject=row.id).order_by(col(FactRow.seq))):
        if fact.kind == "retract":
            standing["retracted"] = True
        else:
            standing |= _confirmed(attempt, Result(**fact.body), gain)
    row.standing = standing
    attempt = view(session, row)
    row.verdict, row.trust, row.latency_ms = attempt.verdict, attempt.trust, attempt.latency_ms
    row.outcome, row.retracted = outcome(attempt), attempt.retracted
    row.setback = row.outcome == "slower" or failed(attempt.verdict)
    return attempt


def _speedup(child: Attempt, parent: Attempt | None) -> float | None:
    if child.verdict != "passed" or child.ran_on == "interpreter":
        return None
    if child.measurement:  # Two runs of the harness were not timed in turns: never divide them.
        comparison = child.measurement.against.get("parent")
        return comparison.speedup if comparison else None
    if not (parent and parent.latency_ms and child.latency_ms) or parent.retracted:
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
    return fields | {"trust": "verified" if result.measurement else "reported"}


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
    session: Session, task: str | None, motif: str | None, limit: int, offset: int, **equal: Any
) -> list[Attempt]:
    given = {column: value for column, value in equal.items() if value is not None}
    query = select(AttemptRow).filter_by(retracted=False, **given)
    if task is not None:
        query = query.where(col(AttemptRow.task).in_(select(TaskRow.id).filter_by(name=task)))
    if motif is not None:
        credited = select(CreditRow.attempt).where(
            CreditRow.motif == find(session, MotifRow, motif).id, CreditRow.finding != "ignored"
        )
        query = query.where(col(AttemptRow.id).in_(credited))
    page = query.order_by(col(AttemptRow.seq).desc()).limit(limit).offset(offset)
    return [view(session, row) for row in session.exec(page).all()]
