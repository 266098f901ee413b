"""Lists for people to browse: tasks, motifs, hardware and unfinished jobs."""

from collections import Counter, defaultdict
from typing import NamedTuple

from sqlalchemy import func
from sqlmodel import Session, col, select

from memkernel.knowledge import motifs
from memkernel.knowledge.database import run
from memkernel.knowledge.tables import (
    AttemptRow,
    DescriptionRow,
    JobRow,
    MotifRow,
    TaskRow,
    TotalRow,
)
from memkernel.knowledge.tallies import tallies
from memkernel.records import Evidence, Motif, Task

_RECENT = 1000  # attempts


class ListedTask(NamedTuple):
    id: str
    task: Task
    devices: Counter[str]  # Its attempts on each, the retracted ones too.


def tasks(
    session: Session, limit: int, offset: int = 0, *, text: str = "", name: str | None = None
) -> list[ListedTask]:
    """Newest first. Each word of `text` is in their name or their ops."""
    query = select(TaskRow) if name is None else select(TaskRow).filter_by(name=name)
    for word in text.split():
        has = col(DescriptionRow.text).icontains(word, autoescape=True)
        described = col(TaskRow.description).in_(select(DescriptionRow.seq).where(has))
        query = query.where(col(TaskRow.name).icontains(word, autoescape=True) | described)
    rows = session.exec(query.order_by(col(TaskRow.seq).desc()).limit(limit).offset(offset)).all()
    # Only columns of one index, so that no attempt is read.
    by = col(AttemptRow.task), col(AttemptRow.verdict), col(AttemptRow.device)
    counted = select(*by, func.count()).where(by[0].in_([row.id for row in rows])).group_by(*by)
    devices: dict[str, Counter[str]] = defaultdict(Counter)
    for task, _, device, number in run(session, counted):
        devices[task][device] += number
    return [ListedTask(row.id, Task(**row.body), devices[row.id]) for row in rows]


def proven(
    session: Session, limit: int, offset: int = 0, *, text: str = "", **equal: str
) -> list[tuple[Motif, Evidence]]:
    """Standing motifs, the most wins first. Each word of `text` is in their id or their words."""
    query = motifs.standing(**{column: value for column, value in equal.items() if value})
    query = query.join(DescriptionRow)
    for word in text.split():
        worded = col(DescriptionRow.text).icontains(word, autoescape=True)
        query = query.where(worded | col(MotifRow.id).icontains(word, autoescape=True))
    order = col(MotifRow.wins).desc(), col(MotifRow.sightings).desc(), col(MotifRow.seq)
    rows = session.exec(query.order_by(*order).limit(limit).offset(offset)).all()
    counted = tallies(session, [row.id for row in rows])
    return [(motifs.view(row), counted[row.id].evidence()) for row in rows]


def hardware(session: Session) -> list[str]:
    """What was used lately, and then whatever else a motif has been tried on."""
    name = col(AttemptRow.report)["hardware"].as_string()
    recent = select(name).where(~col(AttemptRow.retracted)).order_by(col(AttemptRow.seq).desc())
    tried = select(TotalRow.hardware).where(TotalRow.number > 0).distinct()
    names = [*session.exec(recent.limit(_RECENT)), *sorted(session.exec(tried))]
    # As reported: a shortened name could be read as another device.
    return list(dict.fromkeys(filter(None, names)))


def unfinished_jobs(session: Session, limit: int) -> list[str]:
    """Their ids: those that run, and then those that wait, in their turn."""
    status = col(JobRow.status)
    query = select(JobRow.id).where(status.in_(("running", "queued")))
    return list(session.exec(query.order_by(status.desc(), col(JobRow.created)).limit(limit)))
