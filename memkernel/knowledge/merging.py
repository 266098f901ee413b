"""Keeps each near-duplicate motif pointing at the survivor, under which their evidence counts.

The survivor is a starter or else the oldest that stands, so a later copy can change nothing of it.
No row is lost and each credit remembers the motif that it named, so a merge can always be undone.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from sqlmodel import Session, col, or_, select

from memkernel.knowledge import likeness
from memkernel.knowledge.tables import ExampleRow, MotifRow, VersionRow
from memkernel.records import Lesson, Wording

_MOST_COMPARED = 50  # Of the lessons that share an essence, so that adding one stays quick.


def survivor(session: Session, row: MotifRow) -> MotifRow:
    return session.get_one(MotifRow, row.merged_into) if row.merged_into else row


def copies(session: Session, row: MotifRow) -> Sequence[MotifRow]:
    return session.exec(select(MotifRow).filter_by(merged_into=row.id)).all()


def members(id: str) -> Any:
    """A query for the ids of a survivor and its copies."""
    return select(MotifRow.id).where(or_(MotifRow.id == id, MotifRow.merged_into == id))


def stands(row: MotifRow) -> bool:
    return not (row.retracted or row.withdrawn)


def author(session: Session, row: MotifRow) -> str | None:
    """A learned motif rests on its examples, and a starter belongs to nobody."""
    if row.origin in ("attempt", "starter"):
        return None
    return session.get_one(VersionRow, (row.id, 1)).reporter


def retracted_with(session: Session, row: MotifRow, by: str, own_only: bool) -> list[MotifRow]:
    """An author, and whoever names a copy, withdraws only that author's. Others withdraw all."""
    head, own = survivor(session, row), author(session, row)
    group = [one for one in (head, *copies(session, head)) if not one.retracted]
    if own_only or own == by or row.merged_into:
        return [one for one in group if own and author(session, one) == own]
    return group


def unsettle(session: Session, row: MotifRow) -> None:
    """Call when its code, its essence or whether it stands changes."""
    session.info.setdefault("unsettled", set()).add(row.essence)


def place(session: Session, row: MotifRow) -> None:
    """For a new motif, which can displace only a survivor that no longer stands."""
    query = select(MotifRow).filter_by(essence=row.essence, merged_into=None)
    oldest = query.where(MotifRow.id != row.id).order_by(col(MotifRow.seq))
    heads = session.exec(oldest.limit(_MOST_COMPARED)).all() if row.essence else []
    if all(map(stands, heads)):
        _assign(session, heads, [row])
    else:
        unsettle(session, row)
        regroup(session)


def regroup(session: Session) -> None:
    essences = session.info.pop("unsettled", set()) - {None}
    if essences:
        groups: dict[str | None, list[MotifRow]] = {}
        for row in session.exec(select(MotifRow).where(col(MotifRow.essence).in_(essences))):
            groups.setdefault(row.essence, []).append(row)
        for rows in groups.values():
            rows.sort(key=lambda row: (not stands(row), row.origin != "starter", row.seq))
            _assign(session, [], rows)


def _assign(session: Session, known: Sequence[MotifRow], rows: Iterable[MotifRow]) -> None:
    """Notes in `moved`, for each motif that changes group, where its credits are still counted."""

    @cache
    def lesson(id: str) -> Lesson:
        # As first worded: a rewording, which anyone may make, neither joins nor parts motifs.
        row, first = session.get_one(MotifRow, id), session.get_one(VersionRow, (id, 1)).body
        code = {name: value for name, value in row.body.items() if name not in Wording.model_fields}
        return Lesson(**first | code)

    def joins(row: MotifRow, head: MotifRow) -> bool:
        if head.withdrawn or (row.origin == "attempt" and row.withdrawn):
            return False  # As if it had never been learned.
        if row.origin == "starter" and stands(row):
            return False
        copy, kept = lesson(row.id), lesson(head.id)
        if likeness.is_found(row.id, copy):
            return True
        if likeness.is_found(head.id, kept):
            bare = {"title": copy.title, "symptom": "", "requires": (), "excludes": ()}
            return not copy.avoid and likeness.covers(kept.model_copy(update=bare), copy)
        return likeness.covers(kept, copy) or (not stands(row) and likeness.covers(copy, kept))

    heads, touched = list(known), set()
    for row in rows:
        into = next((head.id for head in heads[:_MOST_COMPARED] if joins(row, head)), None)
        heads += [] if into else [row]
        if into != row.merged_into:
            session.info.setdefault("moved", {}).setdefault(row.id, row.merged_into or row.id)
            touched |= {row.id, row.merged_into}
            row.merged_into = into
        touched.add(into)
    for id in filter(None, touched):
        _recount(session, session.get_one(MotifRow, id))


def _recount(session: Session, row: MotifRow) -> None:
    seen = select(ExampleRow.body).filter_by(attempt=None)
    bodies = session.exec(seen.where(col(ExampleRow.motif).in_(members(row.id)))).all()
    bodies = [] if row.merged_into else bodies
    row.sightings = len(bodies)
    row.seen_with = dict(Counter(tag for body in bodies for tag in body.get("tags", ())))
    # A copy that applies itself lends its pattern to a survivor that does not.
    lenders = select(MotifRow.body).filter_by(merged_into=row.id, retracted=False)
    found = lenders.where(col(MotifRow.origin) != "written").order_by(col(MotifRow.seq))
    row.lent = next(filter(None, (body.get("rewrite") for body in session.exec(found))), [])
    row.changes += 1
