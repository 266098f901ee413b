"""A motif's examples. The first win of a new lesson creates its motif."""

from collections.abc import Sequence

from sqlalchemy import exists
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from memkernel.identity.ids import digest
from memkernel.knowledge import merging, motifs
from memkernel.knowledge.credit import Credit
from memkernel.knowledge.lessons import Recorded
from memkernel.knowledge.merging import Keys
from memkernel.records import Example, Lesson
from memkernel.store.tables import ExampleRow, MotifRow
from memkernel.store.transaction import Transaction


def add_wins(db: Transaction, credits: Sequence[Credit]) -> Keys:
    keys, wins = Keys(), _wins(credits)
    known = {row.id: row for row in db.among(MotifRow, MotifRow.id, (id for id, _ in wins))}
    rows, revived = [], set()
    for (id, attempt), credit in wins.items():
        recorded, motif = credit.recorded, known.get(id)
        # An imported motif rests on wins that were measured elsewhere, and are claimed here.
        counts = credit.finding == "win" or (motif and "measurement" in recorded.row.report)
        if not (lesson := counts and (recorded.lessons[id] or _shown_by(recorded, motif))):
            continue
        if motif is None:
            keys |= motifs.save(db, id, lesson)
            known[id] = db.one(MotifRow, id)
        elif motif.withdrawn:
            revived.add(id)
        row = {"id": digest(id, attempt), "seq": recorded.row.seq, "motif": id, "attempt": attempt}
        rows.append(row | {"body": motifs.body(lesson)})
    db.insert(ExampleRow, rows, skip_known=True)
    return keys.union(*(refresh(db, id) for id in sorted(revived)))


def drop_former_wins(db: Transaction, attempts: Sequence[str], credits: Sequence[Credit]) -> Keys:
    """For attempts that have been credited again."""
    wins, rows = _wins(credits), db.among(ExampleRow, ExampleRow.attempt, attempts)
    former = [row for row in rows if (row.motif, row.attempt) not in wins]
    db.delete(ExampleRow, ExampleRow.id, (row.id for row in former))
    return Keys().union(*(refresh(db, id) for id in sorted({row.motif for row in former})))


def _wins(credits: Sequence[Credit]) -> dict[tuple[str, str], Credit]:
    won = (credit for credit in credits if credit.finding in ("win", "claimed win"))
    return {(id, credit.recorded.row.id): credit for credit in won for id in credit.named}


def _shown_by(recorded: Recorded, motif: MotifRow | None) -> Lesson | None:
    """A known motif's words, with this attempt's code."""
    change = recorded.change
    if motif is None or not (change.before or change.after):
        return None
    code = {"before": change.before, "after": change.after, "provenance": recorded.provenance}
    return Lesson.model_validate(motif.body | code)


def refresh(db: Transaction, id: str) -> Keys:
    """A learned motif shows its earliest example, and is withdrawn if it has none left."""
    motif, keys = db.one(MotifRow, id), Keys()
    if motif.origin != "attempt":
        return keys
    examples = select(ExampleRow.body).filter_by(motif=id).order_by(col(ExampleRow.seq))
    first = db.value(examples.limit(1))
    if motif.withdrawn != (first is None):
        db.update(MotifRow, id, withdrawn=first is None)
        keys.add(motif.duplicate_key)
    # A motif that still shows the same example keeps any rewording.
    if first and first["provenance"] != motif.body["provenance"]:
        keys |= motifs.save(db, id, Lesson(**first))
    return keys


def listing(db: Transaction, motif: MotifRow, limit: int, offset: int) -> list[Example]:
    group = merging.members(motif.merged_into or motif.id)
    twin = aliased(ExampleRow)  # An attempt that named two copies is still one example.
    repeats = exists().where(
        col(twin.attempt) == ExampleRow.attempt,
        col(twin.motif) < ExampleRow.motif,
        col(twin.motif).in_(group),
    )
    query = select(ExampleRow.body).where(col(ExampleRow.motif).in_(group), ~repeats)
    query = query.order_by(col(ExampleRow.seq)).limit(limit).offset(offset)
    return [Example(**body) for body in db.column(query)]
