"""Keeps each block's statistics in SQL, in step with the attempts, and solves them lazily."""

import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from sqlmodel import Session, col, select

from memkernel.knowledge.database import tick
from memkernel.knowledge.tables import AttemptRow, BlockRow, GroupRow, ObservationRow, digest
from memkernel.retrieval import regression
from memkernel.retrieval.regression import UNIT, Features, Posterior

_MOST_REPEATS = 1.5  # What any number of observations in one group are worth, relative to one.
_MOST_SOLVED = 512


class Observation(NamedTuple):
    block: str
    features: Features
    weight: float
    target: float


def observe(session: Session, row: AttemptRow, observation: Observation) -> None:
    features = [list(pair) for pair in sorted(observation.features.items()) if pair[1]]
    id = digest(row.reporter, row.reported_trust, row.task, observation.block, features)
    if session.get(GroupRow, id) is None:
        session.add(GroupRow(id=id, block=observation.block, features=features))
        session.flush()
    weight, target = max(round(observation.weight * UNIT), 1), round(observation.target * UNIT)
    stored = ObservationRow(attempt=row.id, group=id, weight=weight, target=target)
    session.add(stored)
    _shift(session, stored, +1)


def forget(session: Session, row: AttemptRow) -> None:
    for stored in session.exec(select(ObservationRow).filter_by(attempt=row.id)).all():
        _shift(session, stored, -1)
        session.delete(stored)
    session.flush()


def _shift(session: Session, stored: ObservationRow, step: int) -> None:
    """A group counts in its block as one observation: swaps its old one for its new."""
    group = session.get_one(GroupRow, stored.group)
    block = session.get(BlockRow, group.block) or BlockRow(name=group.block, seq=0, statistics=b"")
    old_weight, old_target = _pooled(group)
    group.size += step
    group.weight += step * stored.weight
    group.weighted_target += step * stored.weight * stored.target
    features = {slot: value for slot, value in group.features}  # noqa: C416 - pairs are lists.
    terms = (-old_weight, old_target), _pooled(group)
    block.statistics = regression.add(block.statistics, features, *terms)
    block.seq = tick(session)
    session.add(block)


def _pooled(group: GroupRow) -> tuple[int, int]:
    if not group.size:
        return 0, 0
    worth = _MOST_REPEATS - (_MOST_REPEATS - 1) / group.size
    return round(worth * group.weight / group.size), round(group.weighted_target / group.weight)


class Solver:
    """Solves a block again only when some process has changed it."""

    def __init__(self, solve: Callable[[bytes], Posterior]) -> None:
        self._solve = solve
        self._empty = solve(b"")
        self._solved: dict[str, tuple[int, Posterior]] = {}  # Least recently used first.
        self._lock = threading.Lock()

    def posteriors(self, session: Session, names: Iterable[str]) -> dict[str, Posterior]:
        found = dict.fromkeys(names, self._empty)
        current = select(BlockRow.name, BlockRow.seq).where(col(BlockRow.name).in_(found))
        with self._lock:
            for name, seq in session.exec(current).all():
                found[name] = self._posterior(session, name, seq)
        return found

    def _posterior(self, session: Session, name: str, seq: int) -> Posterior:
        solved_at, posterior = self._solved.pop(name, (0, self._empty))
        if solved_at != seq:
            posterior = self._solve(session.get_one(BlockRow, name).statistics)
        self._solved[name] = (seq, posterior)
        if len(self._solved) > _MOST_SOLVED:
            del self._solved[next(iter(self._solved))]
        return posterior
