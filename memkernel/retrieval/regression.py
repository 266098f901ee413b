"""Bayesian linear regression from additive statistics.

The statistics are the weighted sums of z zᵀ, where z is an observation's features, a constant
and its target. They are integers, so they do not depend on the order of arrival, and subtracting
an observation restores them to the bit.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SLOTS = 1024  # Features are hashed into these, which bounds a block however much it has seen.
FEATURE_UNIT = 100
UNIT = 1000  # Of weights and targets.
_CONSTANT, _TARGET, _WIDTH = SLOTS, SLOTS + 1, SLOTS + 2
_EXACT = 1024  # This many products can be summed as floats, which is quick, with no rounding.
_ENTRY = np.dtype([("key", "<i4"), ("sum", "<i8")])

# By slot, in FEATURE_UNITs. Each weight's prior is N(0, noise), so a value is also a prior scale.
Features = Mapping[int, int]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
# An observation's features, its weight and its target. A negative weight undoes one.
Term = tuple[Features, int, int]


def add_all(statistics: bytes, terms: Sequence[Term]) -> bytes:
    for start in range(0, len(terms), _EXACT):
        slots, sums = _sums(terms[start : start + _EXACT])
        rows, columns = np.nonzero(np.triu(sums))
        keys = slots[rows] * _WIDTH + slots[columns]
        statistics = _merge(statistics, keys, sums[rows, columns].astype(np.int64))
    return statistics


def _sums(terms: Sequence[Term], more: Iterable[int] = ()) -> tuple[Integers, Floats]:
    """The slots that the terms use, with some more, and the matrix of sums over them."""
    slots = sorted({_CONSTANT, _TARGET}.union(more, *(features for features, _, _ in terms)))
    place = dict(zip(slots, range(len(slots)), strict=True))
    z = np.zeros((len(terms), len(slots)))
    cells = [row * len(slots) + place[slot] for row, term in enumerate(terms) for slot in term[0]]
    z.put(cells, [value for features, _, _ in terms for value in features.values()])
    z[:, -2], z[:, -1] = FEATURE_UNIT, [target for _, _, target in terms]
    return np.array(slots), (z.T * [weight for _, weight, _ in terms]) @ z


def _matrix(statistics: bytes, terms: Sequence[Term]) -> tuple[Integers, Floats]:
    """The same, to the bit, however the observations are split between the two."""
    if statistics:
        entries = np.frombuffer(statistics, _ENTRY)
        rows, columns = np.divmod(entries["key"], _WIDTH)
        slots, sums = _sums(terms, np.flatnonzero(np.bincount(np.append(rows, columns))).tolist())
        place = np.zeros(_WIDTH, np.int64)
        place[slots] = range(len(slots))
        i, j = place[rows], place[columns]
        sums[i, j] = sums[j, i] = sums[i, j] + entries["sum"]
    else:
        slots, sums = _sums(terms)
    used = np.asarray(sums.any(axis=0))
    used[-2:] = True
    return (slots, sums) if used.all() else (slots[used], sums[np.ix_(used, used)])


def _merge(statistics: bytes, keys: Integers, sums: Integers) -> bytes:
    entries = np.frombuffer(statistics, _ENTRY)
    places = np.searchsorted(entries["key"], keys)
    new = np.append(entries["key"], -1)[places] != keys
    fresh = np.zeros(new.sum(), _ENTRY)
    fresh["key"] = keys[new]
    entries = np.insert(entries, places[new], fresh)
    entries["sum"][places + np.cumsum(new) - new] += sums
    return entries.compress(entries["sum"] != 0).tobytes()


class Forecast(NamedTuple):
    mean: float
    deviation: float


class Query(NamedTuple):
    """Features laid out by slot, so that many posteriors can be asked at little cost."""

    values: Floats
    square: float
    unknown: NDArray[np.bool_] | None  # These slots are taken to vary as they have so far.

    @classmethod
    def of(cls, features: Features, unknown: NDArray[np.bool_] | None = None) -> "Query":
        values = np.zeros(SLOTS)
        values[list(features)] = list(features.values())
        values /= FEATURE_UNIT
        return cls(values, float(values @ values), unknown)


class Mean:
    """The posterior mean alone, which needs no matrix to be kept."""

    def __init__(self, statistics: bytes, terms: Sequence[Term] = ()) -> None:
        slots, sums = _matrix(statistics, terms)
        sums /= UNIT * FEATURE_UNIT**2
        sums[-1] *= FEATURE_UNIT / UNIT
        sums[:, -1] *= FEATURE_UNIT / UNIT
        self._slots, self._weight = slots[:-2], float(sums[-2, -2])
        self._usual = sums[:-2, -2] / (self._weight or 1)
        self._solve(sums, sums[:-2, :-2] + np.eye(len(self._slots)))

    def _solve(self, sums: Floats, precision: Floats) -> None:
        self._weights = np.linalg.solve(precision, sums[:-2, -1])

    @property
    def size(self) -> int:
        """In bytes, roughly."""
        return 1000 + sum(v.nbytes for v in vars(self).values() if isinstance(v, np.ndarray))

    def mean(self, query: Query) -> float:
        return float(self._filled(query) @ self._weights)

    def _filled(self, query: Query) -> Floats:
        x = query.values[self._slots]
        return x if query.unknown is None else np.where(query.unknown[self._slots], self._usual, x)


class Posterior(Mean):
    def __init__(
        self,
        statistics: bytes,
        terms: Sequence[Term] = (),
        noise: float = 1.0,
        noise_weight: float = 1.0,
    ) -> None:
        """`noise` is a guess at the noise's deviation, worth `noise_weight` observations."""
        super().__init__(statistics, terms)
        # Learned too: a motif that never matters gets narrow intervals, an erratic one wide.
        squares = noise_weight * noise**2 + self._unexplained
        self._variance = squares / (noise_weight + self._weight)

    def _solve(self, sums: Floats, precision: Floats) -> None:
        self._gram, self._covariance = sums[:-2, :-2], np.linalg.inv(precision)
        self._weights = self._covariance @ sums[:-2, -1]
        self._unexplained = max(float(sums[-1, -1] - sums[:-2, -1] @ self._weights), 0)

    def predict(self, query: Query) -> Forecast:
        """The next observation."""
        given, x, spread = query.values[self._slots], self._filled(query), 0.0
        unseen = query.square - given @ given
        if query.unknown is not None and self._weight:
            weights = self._weights * query.unknown[self._slots]
            spread = max(
                float(weights @ self._gram @ weights / self._weight - (weights @ x) ** 2), 0
            )
        variance = self._variance * (1 + unseen + x @ self._covariance @ x) + spread
        return Forecast(float(x @ self._weights), math.sqrt(variance))
