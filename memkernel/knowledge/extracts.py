"""Stores the kernels and examples that ingesting finds."""

from collections import Counter
from datetime import UTC, datetime

from sqlmodel import col, select

from memkernel.identity.ids import digest
from memkernel.knowledge import authors, documents, merging, motifs
from memkernel.knowledge.duplicates import ingested_id
from memkernel.knowledge.merging import Keys
from memkernel.records import Author, Example, FoundKernel, Language, Lesson
from memkernel.records.requests import KernelFilter
from memkernel.store.mentions import mentions, places
from memkernel.store.tables import ExampleRow, FoundRow, Json, MotifRow
from memkernel.store.transaction import Transaction

_READABLE = 700  # characters


def kernel_id(language: Language, source: str) -> str:
    return f"k-{digest(language, source)[:12]}"


def add_kernel(db: Transaction, kernel: FoundKernel, created: datetime | None = None) -> bool:
    """Returns whether it is new, or was so far only one side of a change."""
    known = db.get(FoundRow, id := kernel_id(kernel.language, kernel.source))
    if known and (known.listed or not kernel.listed):
        return False
    body = kernel.model_dump(mode="json", exclude={"id", "created"}, exclude_defaults=True)
    row = {"seq": db.tick(), "techniques": f" {' '.join(kernel.techniques)} ", "body": body}
    row |= {"listed": kernel.listed, "created": created or datetime.now(UTC)}
    db.upsert(FoundRow, [row | {"id": id}], *row)
    if kernel.listed:
        documents.add_kernel(db, id, kernel)
    return True


def example_id(example: Example) -> str:
    sides = example.before.split(), example.after.split()
    return digest(ingested_id(example), *sides, *example.rewrite)


def add_example(db: Transaction, example: Example) -> Keys:
    """It creates its motif, or takes the place of a less clear or less trusted example there."""
    motif, keys, own = ingested_id(example), Keys(), db.by.author
    if not (known := db.get(MotifRow, motif)) or known.withdrawn:
        keys = _show(db, motif, example, (own,))
    else:
        held, shown = motifs.authors_of(known), Lesson(**known.body)
        may = own.approved or all(author.is_(own.name) for author in held)
        approved = all(author.approved for author in held)
        if may and (own.approved, _clarity(example)) > (approved, _clarity(shown)):
            names = "before", "after", "facts", "rewrite", "provenance"  # All from one change.
            code = {name: getattr(example, name) for name in names}
            keys = motifs.save(db, motif, shown.model_copy(update=code), held=(own,))
    sent = db.get(ExampleRow, id := example_id(example))
    # An export may have put other code under this id, which must not pass for this sender's.
    if not sent or sent.retracted or example_id(Example(**sent.body)) != id:
        db.delete(ExampleRow, ExampleRow.id, [id] * bool(sent))
        store_example(db, id, motif, example)
    return keys


def show_another(db: Transaction, motif: MotifRow, gone: bool) -> Keys:
    """For an ingested motif whose examples have changed. `gone` says that its own has gone."""
    rows = db.among(ExampleRow, ExampleRow.motif, [motif.id], retracted=False)
    left = [(authors.of_example(db, None, r.id), Example(**r.body)) for r in rows if not r.attempt]
    keys = {motif.duplicate_key}
    if not (left := [(held, example) for held, example in left if held]):
        db.update(MotifRow, motif.id, withdrawn=True)
    elif gone or motif.withdrawn:
        held, best = max(left, key=lambda pair: (pair[0][0].approved, _clarity(pair[1])))
        keys |= _show(db, motif.id, best, held)
    merging.recount(db, db.one(MotifRow, motif.merged_into or motif.id))
    return keys


def _show(db: Transaction, motif: str, example: Example, held: tuple[Author, ...]) -> Keys:
    keys = motifs.save(db, motif, example, held=held)
    if (row := db.one(MotifRow, motif)).withdrawn:
        db.update(MotifRow, motif, withdrawn=False)
        keys.add(row.duplicate_key)
    return keys


def store_example(
    db: Transaction, id: str, motif: str, example: Example, attempt: str | None = None
) -> None:
    body = example.model_dump(mode="json", exclude_defaults=True)
    row = {"id": id, "seq": db.tick(), "motif": motif, "attempt": attempt, "body": body}
    db.insert(ExampleRow, [row | {"change": example.provenance.change}])
    if attempt is None:
        head = db.one(MotifRow, db.one(MotifRow, motif).merged_into or motif)
        tags = dict(Counter(head.seen_with) + Counter(example.tags))
        db.update(MotifRow, head.id, sightings=head.sightings + 1, seen_with=tags)


def _clarity(lesson: Lesson) -> tuple[bool, bool, int]:
    """A motif shows a real change rather than a rewound one, with a claim, and of a fair size."""
    origin = lesson.provenance
    size = len(lesson.before) + len(lesson.after)
    return origin.origin != "rewind", origin.claimed_speedup is not None, -abs(size - _READABLE)


def view(row: FoundRow) -> FoundKernel:
    state: Json = {"id": row.id, "created": row.created, "listed": row.listed}
    return FoundKernel(**row.body | state)


def kernels(db: Transaction, wanted: KernelFilter) -> list[FoundKernel]:
    query = select(FoundRow).filter_by(listed=True).order_by(col(FoundRow.seq))
    if name := wanted.technique:
        query = query.where(col(FoundRow.techniques).contains(f" {name} ", autoescape=True))
    body = col(FoundRow.body)
    searched = body["name"].as_string(), FoundRow.techniques, *places(body)
    query = query.where(*(mentions(word, *searched) for word in (wanted.text or "").split()))
    if wanted.since:
        query = query.where(col(FoundRow.created) >= wanted.since)
    return list(map(view, db.rows(query.limit(wanted.limit).offset(wanted.offset))))
