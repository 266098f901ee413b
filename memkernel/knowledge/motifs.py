"""Motifs and their versions, and loading the starter motifs."""

import tomllib
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from sqlmodel import Session, col, func, select
from sqlmodel.sql.expression import SelectOfScalar

from memkernel.errors import MemkernelError
from memkernel.knowledge import likeness, merging
from memkernel.knowledge.database import Database, setting, tick
from memkernel.knowledge.descriptions import store_description
from memkernel.knowledge.tables import (
    DescriptionRow,
    ExampleRow,
    Json,
    MotifRow,
    SettingRow,
    VersionRow,
    digest,
)
from memkernel.records import Lesson, Motif, Provenance

_CODE = ("before", "after", "rewrite")


def view(row: MotifRow) -> Motif:
    retracted = row.retracted or row.withdrawn
    lent: Json = {"rewrite": row.lent} if row.lent else {}
    return Motif(**lent | row.body, id=row.id, version=row.version, retracted=retracted)


def standing(**equal: object) -> SelectOfScalar[MotifRow]:
    """A query for the motifs that are neither retracted, withdrawn nor merged into another."""
    return select(MotifRow).filter_by(retracted=False, withdrawn=False, merged_into=None, **equal)


def listing(
    session: Session,
    text: str | None,
    attempt: str | None,
    limit: int,
    offset: int,
    **equal: object,
) -> list[Motif]:
    query = standing(**{column: value for column, value in equal.items() if value})
    survivors = select(func.coalesce(MotifRow.merged_into, MotifRow.id)).correlate(None)
    for word in (text or "").split():
        has = col(DescriptionRow.text).icontains(word, autoescape=True)
        worded = survivors.join(DescriptionRow).where(has, ~col(MotifRow.retracted))
        query = query.where(col(MotifRow.id).in_(worded))
    if attempt:
        shown = survivors.join(ExampleRow).where(ExampleRow.attempt == attempt)
        query = query.where(col(MotifRow.id).in_(shown))
    page = query.order_by(col(MotifRow.seq)).limit(limit).offset(offset)
    return [view(row) for row in session.exec(page)]


def body(lesson: Lesson) -> Json:
    return lesson.model_dump(mode="json", include=set(Lesson.model_fields), exclude_defaults=True)


def save(session: Session, id: str, lesson: Lesson) -> MotifRow:
    """Creates the motif, or gives it a new version if the lesson has changed."""
    row = session.get(MotifRow, id)
    if row and row.body == body(lesson):
        return row
    fields: Json = {
        "version": row.version + 1 if row else 1,
        "language": lesson.language,
        "technique": lesson.technique,
        "origin": lesson.provenance.origin,
        "description": store_description(session, lesson.language, _describe(lesson)),
        "body": body(lesson),
    }
    new = row is None
    if row is None:
        row = MotifRow(id=id, seq=tick(session), essence=_essence(session, id, lesson), **fields)
    elif any(row.body.get(name) != fields["body"].get(name) for name in _CODE):
        merging.unsettle(session, row)
        row.essence = _essence(session, id, lesson)
        merging.unsettle(session, row)
    row.sqlmodel_update(fields)
    session.add(row)
    session.flush()
    who = session.info["reporter"]
    session.add(VersionRow(motif=id, version=row.version, reporter=who, body=row.body))
    if new and row.origin in ("starter", "attempt"):
        merging.unsettle(session, row)  # Later: credits may be waiting to be written.
    elif new:
        merging.place(session, row)
    return row


def _essence(session: Session, id: str, lesson: Lesson) -> str | None:
    def starters() -> Iterator[tuple[Any, str | None]]:
        query = select(MotifRow.body, MotifRow.essence).order_by(col(MotifRow.id))
        yield from session.exec(query.filter_by(origin="starter", language=lesson.language)).all()

    return likeness.essence(id, lesson, starters())


def add(session: Session, lesson: Lesson) -> MotifRow:
    """Of a near copy, returns the motif that it merged into."""
    if lesson.provenance.origin in ("starter", "attempt"):
        # An edited copy, which must outlive the file or the attempt behind its original.
        lesson = lesson.model_copy(update={"provenance": Provenance(origin="written")})
    id = f"m-{digest(body(lesson))[:12]}"
    row = session.get(MotifRow, id) or save(session, id, lesson)
    return row if row.retracted else merging.survivor(session, row)


def _describe(lesson: Lesson) -> str:
    return f"{lesson.technique.replace('-', ' ')}. {lesson.title}. {lesson.symptom}".strip()


def load_starters(database: Database) -> None:
    """Brings the store up to date with the starter files, if they differ from the last loaded."""
    paths = (files(__package__) / "starter").iterdir()
    texts = {p.name: p.read_text(encoding="utf-8") for p in paths if p.name.endswith(".toml")}
    with database.read() as session:
        if setting(session, "starters") == digest(texts):
            return
    lessons = {id: lesson for name in sorted(texts) for id, lesson in _read(name, texts[name])}
    with database.write() as session:
        loaded = {row.name: row for row in session.exec(select(SettingRow))}
        for id, lesson in lessons.items():
            mark = loaded.get(f"starter {id}") or SettingRow(name=f"starter {id}", value="")
            # A starter that has been reworded here keeps its words until it changes itself.
            if mark.value != (current := digest(body(lesson))):
                save(session, id, lesson)
                session.add(mark.sqlmodel_update({"value": current}))
        for row in session.exec(select(MotifRow).filter_by(origin="starter")):
            row.withdrawn = row.id not in lessons
            merging.unsettle(session, row)
        session.merge(SettingRow(name="starters", value=digest(texts)))


def _read(name: str, text: str) -> list[tuple[str, Lesson]]:
    provenance = Provenance(origin="starter", path=name)
    try:
        tables = tomllib.loads(text).get("motif", [])
        return [(table.pop("id"), Lesson(**table, provenance=provenance)) for table in tables]
    except (ValueError, KeyError) as error:
        raise MemkernelError(f"The starter motifs in {name} are not valid: {error}") from error
