"""Keeps each block's statistics in SQL, and solves them lazily."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Generic, TypeVar

from sqlalchemy import bindparam, delete, func
from sqlmodel import Session, col, select

from memkernel.knowledge.database import among, insert_all, rows_among, run, tick
from memkernel.knowledge.tables import (
    BlockRow,
    TermsRow,
)
from memkernel.retrieval import regression
from memkernel.retrieval.recent import Recent
from memkernel.retrieval.regression import Mean, Term

_MOST_BYTES = 100_000_000  # Of solved blocks.
_MOST_WAITING = 64
_READ_AT_ONCE = 24  # Blocks; the statistics of one can take megabytes.
StoredTerm = tuple[Any, int, int]  # Features as slots and values, a weight and a target.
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


def add(session: Session, terms: dict[str, list[StoredTerm]]) -> None:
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


def statistics(session: Session, name: str, new: Sequence[StoredTerm] = ()) -> bytes:
    """Those of the block, with the terms that wait and the new ones."""
    block = session.get(BlockRow, name)
    waiting = among(session, TermsRow.terms, TermsRow.block, [name])
    return regression.add_all(block.statistics if block else b"", _read(chain(*waiting, new)))


def _read(terms: Iterable[StoredTerm]) -> list[Term]:
    return [(dict(zip(*lists, strict=True)), weight, target) for lists, weight, target in terms]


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
        waiting: dict[str, list[StoredTerm]] = defaultdict(list)
        for name, terms in rows_among(
            session, (TermsRow.block, TermsRow.terms), TermsRow.block, seqs
        ):
            waiting[name] += terms
        for name, seq in seqs.items():
            solved = self._solve(added.get(name, b""), _read(waiting[name]))
            yield name, self._recent.keep(name, seq, solved, solved.size)
