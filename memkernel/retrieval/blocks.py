"""Keeps each block's statistics in SQL, in step with the attempts, and solves them lazily."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

from sqlalchemy import bindparam, delete, func
from sqlmodel import Session, col, select

from memkernel.knowledge.database import among, insert_all, rows_among, run, tick
from memkernel.knowledge.tables import (
    AttemptRow,
    BlockRow,
    GroupRow,
    Json,
    ObservationRow,
    TermsRow,
    digest,
)
from memkernel.retrieval import regression
from memkernel.retrieval.recent import Recent
from memkernel.retrieval.regression import UNIT, Features, Mean, Term

_MOST_REPEATS = 1.5  # What any number of observations in one group are worth, relative to one.
_MOST_BYTES = 100_000_000  # Of solved blocks.
_MOST_WAITING = 64
_READ_AT_ONCE = 24  # Blocks; the statistics of one can take megabytes.
_Term = tuple[Any, int, int]  # Features as their slots and their values, a weight and a target.
_Sums = tuple[int, int, int]  # A group's size, weight and weighted target.
_NAMES: Any = bindparam("names", expanding=True)
_SEQS = (
    select(BlockRow.name, BlockRow.seq)
    .where(col(BlockRow.name).in_(_NAMES))
    .union_all(
        select(TermsRow.block, func.max(TermsRow.seq))
        .where(col(TermsRow.block).in_(_NAMES))
        .group_by(TermsRow.block)
    )
)
_WAITING = (
    select(TermsRow.block, func.count())
    .where(col(TermsRow.block).in_(_NAMES))
    .group_by(TermsRow.block)
)
Solved = TypeVar("Solved", bound=Mean)


class Observation(NamedTuple):
    block: str
    features: Features
    weight: float
    target: float


def observe(session: Session, observed: Iterable[tuple[AttemptRow, Observation]]) -> None:
    groups, stored = {}, []
    for row, (block, features, weight, target) in observed:
        slots = sorted(filter(features.get, features))
        lists = slots, [features[slot] for slot in slots]  # Far quicker to read than pairs.
        id = digest(row.reporter, row.reported_trust, row.task, block, lists)
        groups[id] = {"id": id, "block": block, "features": lists}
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
    terms: dict[str, list[_Term]] = defaultdict(list)
    for group in among(session, GroupRow, GroupRow.id, steps):
        old = group.size, group.weight, group.weighted_target
        group.size, group.weight, group.weighted_target = new = _plus(old, steps.pop(group.id))
        weight, target = _pooled(*old)
        terms[group.block] += (group.features, -weight, target), (group.features, *_pooled(*new))
    for id, new in steps.items():
        groups[id].update(size=new[0], weight=new[1], weighted_target=new[2])
        terms[groups[id]["block"]].append((groups[id]["features"], *_pooled(*new)))
    insert_all(session, GroupRow, [groups[id] for id in steps])
    _add(session, terms)


def _add(session: Session, terms: dict[str, list[_Term]]) -> None:
    """A few terms wait beside their block. Many are added to it at once."""
    waiting, rows = dict(run(session, _WAITING, names=list(terms)) if terms else ()), []
    for name, new in terms.items():
        if waiting.get(name, 0) + len(new) < _MOST_WAITING:
            rows.append({"block": name, "seq": tick(session), "terms": new})
            continue
        block = session.get(BlockRow, name) or BlockRow(name=name, seq=0, statistics=b"")
        block.statistics, block.seq = statistics(session, name, new), tick(session)
        session.add(block)
        session.connection().execute(delete(TermsRow).filter_by(block=name))
    insert_all(session, TermsRow, rows)


def statistics(session: Session, name: str, new: Sequence[_Term] = ()) -> bytes:
    """Those of the block, with the terms that wait and the new ones."""
    block = session.get(BlockRow, name)
    waiting = among(session, TermsRow.terms, TermsRow.block, [name])
    return regression.add_all(block.statistics if block else b"", _read(chain(*waiting, new)))


def _read(terms: Iterable[_Term]) -> list[Term]:
    return [(dict(zip(*lists, strict=True)), weight, target) for lists, weight, target in terms]


def _plus(a: _Sums, b: _Sums) -> _Sums:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def _pooled(size: int, weight: int, weighted_target: int) -> tuple[int, int]:
    if not size:
        return 0, 0
    worth = _MOST_REPEATS - (_MOST_REPEATS - 1) / size
    return round(worth * weight / size), round(weighted_target / weight)


class Solver(Generic[Solved]):
    """Solves a block again only when some process has changed it."""

    def __init__(self, solve: Callable[[bytes, Sequence[Term]], Solved]) -> None:
        self._solve = solve
        self._empty = solve(b"", ())
        self._recent: Recent[str, Solved] = Recent(_MOST_BYTES)
        self._lock = threading.Lock()  # Or threads would all solve the same blocks.

    def posteriors(self, session: Session, names: Sequence[str]) -> list[Solved]:
        # In order, so that each block is left with its newest seq.
        seqs = dict(sorted(map(tuple, run(session, _SEQS, names=names)))) if names else {}
        with self._lock:
            found = self._recent.current(seqs)
            stale = [(name, seq) for name, seq in seqs.items() if name not in found]
            for start in range(0, len(stale), _READ_AT_ONCE):
                found |= self._solve_all(session, dict(stale[start : start + _READ_AT_ONCE]))
        return [found.get(name, self._empty) for name in names]

    def _solve_all(self, session: Session, seqs: dict[str, int]) -> Iterator[tuple[str, Solved]]:
        added = dict(rows_among(session, (BlockRow.name, BlockRow.statistics), BlockRow.name, seqs))
        waiting: dict[str, list[_Term]] = defaultdict(list)
        for name, terms in rows_among(
            session, (TermsRow.block, TermsRow.terms), TermsRow.block, seqs
        ):
            waiting[name] += terms
        for name, seq in seqs.items():
            solved = self._solve(added.get(name, b""), _read(waiting[name]))
            yield name, self._recent.keep(name, seq, solved, solved.size)
