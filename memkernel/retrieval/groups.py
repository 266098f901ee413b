"""Pools repeated observations into groups, and takes an attempt's back out exactly."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, literal, union_all
from sqlmodel import Session, col, select

from memkernel.knowledge.database import among, insert_all, rows_among, run
from memkernel.knowledge.tables import (
    AttemptRow,
    BlockRow,
    GroupRow,
    Json,
    MarkRow,
    ObservationRow,
    TermsRow,
    digest,
)
from memkernel.retrieval import blocks
from memkernel.retrieval.regression import UNIT

TABLES = (MarkRow, ObservationRow, GroupRow, TermsRow, BlockRow)
_MOST_REPEATS = 1.5  # What any number of observations in one group are worth, relative to one.
_Sums = tuple[int, int, int]  # A group's size, weight and weighted target.
_READ = GroupRow.id, GroupRow.features, GroupRow.size, GroupRow.weight, GroupRow.weighted_target


class Observation(NamedTuple):
    """Its group is added to a block, or else is found again by its marks."""

    source: object  # Observations that differ only in weight and target are one group.
    features: Any
    weight: float = 1
    target: float = 0
    block: str | None = None
    marks: Sequence[int] = ()


class Group(NamedTuple):
    features: Any
    weight: float
    target: float


def mark(*parts: object) -> int:
    return int(digest(*parts)[:15], 16)


def observe(session: Session, observed: Iterable[tuple[AttemptRow, Observation]]) -> None:
    groups, stored = {}, []
    for row, (source, features, weight, target, block, marks) in observed:
        id = digest(source, block, features)
        groups[id] = {"id": id, "block": block, "features": features, "marks": marks}
        units = {"weight": max(round(weight * UNIT), 1), "target": round(target * UNIT)}
        stored.append({"attempt": row.id, "group": id, **units})
    _shift(session, groups, stored, +1)
    insert_all(session, ObservationRow, stored)


def forget(session: Session, rows: Iterable[AttemptRow]) -> None:
    stored = among(session, ObservationRow, ObservationRow.attempt, (r.id for r in rows))
    _shift(session, {}, [observation.model_dump() for observation in stored], -1)
    for observation in stored:
        session.delete(observation)
    session.flush()


def _shift(session: Session, groups: dict[str, Json], stored: Sequence[Json], step: int) -> None:
    """A group counts in its block as one observation: swaps its old one for its new."""
    steps: dict[str, _Sums] = {}
    for one in stored:
        added = step, step * one["weight"], step * one["weight"] * one["target"]
        steps[one["group"]] = _plus(steps.get(one["group"], (0, 0, 0)), added)
    terms: dict[str, list[blocks.StoredTerm]] = defaultdict(list)
    marks: list[Json] = []
    for group in among(session, GroupRow, GroupRow.id, steps):
        old = group.size, group.weight, group.weighted_target
        group.size, group.weight, group.weighted_target = new = _plus(old, steps.pop(group.id))
        if group.block:
            weight, target = _pooled(*old)
            terms[group.block].append((group.features, -weight, target))
            terms[group.block].append((group.features, *_pooled(*new)))
        elif not old[0]:
            marks += ({"mark": one, "group": group.id} for one in group.marks)
        elif not new[0]:
            unmark = delete(MarkRow).where(col(MarkRow.mark).in_(group.marks))
            session.connection().execute(unmark.filter_by(group=group.id))
    for id, new in steps.items():
        groups[id].update(size=new[0], weight=new[1], weighted_target=new[2])
        marks += ({"mark": one, "group": id} for one in groups[id]["marks"])
        if block := groups[id]["block"]:
            terms[block].append((groups[id]["features"], *_pooled(*new)))
    insert_all(session, GroupRow, [groups[id] for id in steps])
    insert_all(session, MarkRow, marks)
    blocks.add(session, terms)


def marked(session: Session, quotas: Sequence[tuple[int, int]], most: int) -> list[Group]:
    """Up to a quota for each mark, in turn. A group's id is a digest, so those that are taken are
    a fair sample, and the same whatever the order of arrival."""
    marks = {f"mark{place}": one for place, (one, _) in enumerate(quotas)}
    found = run(session, _sample(*(quota for _, quota in quotas)), **marks)
    ids = list(dict.fromkeys(id for _, id in sorted(map(tuple, found))))[:most]
    groups = []
    for _, features, *sums in sorted(map(tuple, rows_among(session, _READ, GroupRow.id, ids))):
        weight, target = _pooled(*sums)
        groups.append(Group(features, weight / UNIT, target / UNIT))
    return groups


@cache
def _sample(*quotas: int) -> Any:
    return union_all(
        *(
            select(literal(place), MarkRow.group)
            .filter_by(mark=bindparam(f"mark{place}"))
            .order_by(MarkRow.group)
            .limit(quota)
            .subquery()
            .select()
            for place, quota in enumerate(quotas)
        )
    )


def _plus(a: _Sums, b: _Sums) -> _Sums:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def _pooled(size: int, weight: int, weighted_target: int) -> tuple[int, int]:
    if not size:
        return 0, 0
    worth = _MOST_REPEATS - (_MOST_REPEATS - 1) / size
    return round(worth * weight / size), round(weighted_target / weight)
