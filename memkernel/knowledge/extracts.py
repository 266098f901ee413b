"""Stores what ingesting finds: kernels, examples of motifs, and how far each source was read."""

from collections import Counter

from sqlalchemy import exists
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from memkernel.knowledge import merging, motifs
from memkernel.knowledge.database import tick
from memkernel.knowledge.likeness import ingested_id
from memkernel.knowledge.tables import ExampleRow, FoundRow, MotifRow, SourceRow, digest
from memkernel.records import Example, Extract, FoundKernel, Lesson

_READABLE = 700  # characters
motif_id = ingested_id


def add(session: Session, extract: Extract) -> Counter[str]:
    counts: Counter[str] = Counter()
    for kernel in extract.kernels:
        counts["kernels" if add_kernel(session, kernel) else "duplicates"] += 1
    for example in extract.examples:
        counts.update(add_example(session, example))
    if extract.cursor:
        session.merge(SourceRow(**extract.model_dump(include={"location", "part", "cursor"})))
    return counts


def add_kernel(session: Session, kernel: FoundKernel) -> bool:
    id = f"k-{digest(kernel.language, kernel.source)[:12]}"
    if session.get(FoundRow, id):
        return False
    body = kernel.model_dump(mode="json", exclude={"id"}, exclude_defaults=True)
    techniques = f" {' '.join(kernel.techniques)} "
    session.add(FoundRow(id=id, seq=tick(session), techniques=techniques, body=body))
    return True


def add_example(session: Session, example: Example) -> list[str]:
    """Returns what it counts as."""
    id = motif_id(example)
    key = digest(id, example.before.split(), example.after.split())
    if session.get(ExampleRow, key):
        return ["duplicates"]
    known = session.get(MotifRow, id)
    motif = known or motifs.save(session, id, example)
    if known and _clarity(example) > _clarity(shown := Lesson(**known.body)):
        code = {name: getattr(example, name) for name in ("before", "after", "provenance")}
        code["rewrite"] = example.rewrite or shown.rewrite
        motifs.save(session, id, shown.model_copy(update=code))
    count_sighting(session, motif, example)
    body = example.model_dump(mode="json", exclude_defaults=True)
    session.add(ExampleRow(id=key, seq=tick(session), motif=id, attempt=None, body=body))
    return ["examples"] if known or motif.merged_into else ["examples", "motifs"]


def count_sighting(session: Session, motif: MotifRow, example: Example) -> None:
    motif = merging.survivor(session, motif)
    motif.sightings += 1
    motif.seen_with = dict(Counter(motif.seen_with) + Counter(example.tags))


def _clarity(lesson: Lesson) -> tuple[bool, bool, int]:
    """A motif shows a real change rather than a rewound one, with a claim, and of a fair size."""
    origin = lesson.provenance
    size = len(lesson.before) + len(lesson.after)
    return origin.origin != "rewind", origin.claimed_speedup is not None, -abs(size - _READABLE)


def examples(session: Session, motif: str, limit: int, offset: int) -> list[Example]:
    group = merging.members(merging.survivor(session, session.get_one(MotifRow, motif)).id)
    twin = aliased(ExampleRow)  # An attempt that named two copies is still one example.
    repeats = exists().where(
        col(twin.attempt) == ExampleRow.attempt,
        col(twin.motif) < ExampleRow.motif,
        col(twin.motif).in_(group),
    )
    query = select(ExampleRow).where(col(ExampleRow.motif).in_(group), ~repeats)
    query = query.order_by(col(ExampleRow.seq))
    return [Example(**row.body) for row in session.exec(query.limit(limit).offset(offset))]


def view(row: FoundRow) -> FoundKernel:
    return FoundKernel(**row.body, id=row.id)


def kernels(session: Session, technique: str | None, limit: int, offset: int) -> list[FoundKernel]:
    query = select(FoundRow).order_by(col(FoundRow.seq))
    if technique:
        query = query.where(col(FoundRow.techniques).contains(f" {technique} ", autoescape=True))
    return [view(row) for row in session.exec(query.limit(limit).offset(offset))]


def cursors(session: Session, location: str) -> dict[str, str]:
    rows = session.exec(select(SourceRow).filter_by(location=location))
    return {row.part: row.cursor for row in rows}
