"""Bayesian linear regression from additive statistics.

The statistics are the weighted sums of z zᵀ, where z is an observation's features, a constant
and its target. They are integers, so they do not depend on the order of arrival, and subtracting
an observation restores them to the bit.
"""

from collections.abc import Mapping, Sequence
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


def add_all(statistics: bytes, observations: Sequence[tuple[Features, int, int]]) -> bytes:
    """Each observation is its features, its weight and its target. A negative weight undoes one."""
    for start in range(0, len(observations), _EXACT):
        statistics = _merge(statistics, *_sums(observations[start : start + _EXACT]))
    return statistics


def _sums(observations: Sequence[tuple[Features, int, int]]) -> tuple[Integers, Integers]:
    features, weights, targets = zip(*observations, strict=True)
    used = np.array([slot for x in features for slot in x], np.int64)
    slots = np.union1d(used, [_CONSTANT, _TARGET])
    owners = np.repeat(np.arange(len(features)), [len(x) for x in features])
    z = np.zeros((len(features), len(slots)))
    z[owners, np.searchsorted(slots, used)] = [value for x in features for value in x.values()]
    z[:, -2], z[:, -1] = FEATURE_UNIT, targets
    sums = np.triu((z.T * weights) @ z)
    rows, columns = np.nonzero(sums)
    return slots[rows] * _WIDTH + slots[columns], sums[rows, columns].astype(np.int64)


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


class Posterior:
    def __init__(self, statistics: bytes, noise: float = 1.0, noise_weight: float = 1.0) -> None:
        """`noise` is a guess at the noise's deviation, worth `noise_weight` observations."""
        entries = np.frombuffer(statistics, _ENTRY)
        rows, columns = np.divmod(entries["key"], _WIDTH)
        slots = np.union1d(np.append(rows, columns), [_CONSTANT, _TARGET])
        i, j = np.searchsorted(slots, rows), np.searchsorted(slots, columns)
        sums = np.zeros((len(slots), len(slots)))
        sums[i, j] = sums[j, i] = entries["sum"] / UNIT
        units = np.where(slots == _TARGET, UNIT, FEATURE_UNIT)
        sums /= np.outer(units, units)

        self._slots = slots[:-2]
        self._place = {int(slot): place for place, slot in enumerate(self._slots)}
        self._gram, self._totals, self._weight = sums[:-2, :-2], sums[:-2, -2], sums[-2, -2]
        self._covariance = np.linalg.inv(self._gram + np.eye(len(self._slots)))
        self._weights = self._covariance @ sums[:-2, -1]
        # Learned too: a motif that never matters gets narrow intervals, an erratic one wide.
        unexplained = max(sums[-1, -1] - sums[:-2, -1] @ self._weights, 0)
        self._variance = (noise_weight * noise**2 + unexplained) / (noise_weight + self._weight)

    def predict(self, features: Features, unknown: NDArray[np.bool_] | None = None) -> Forecast:
        """The next observation. Slots marked `unknown` are taken to vary as they have so far."""
        x, unseen, spread = np.zeros(len(self._slots)), 0.0, 0.0
        for slot, value in features.items():
            if slot in self._place:
                x[self._place[slot]] = value / FEATURE_UNIT
            else:
                unseen += (value / FEATURE_UNIT) ** 2
        if unknown is not None and self._weight:
            missing = unknown[self._slots]
            x[missing] = self._totals[missing] / self._weight
            weights = self._weights * missing
            spread = max(weights @ self._gram @ weights / self._weight - (weights @ x) ** 2, 0)
        variance = self._variance * (1 + unseen + x @ self._covariance @ x) + spread
        return Forecast(float(x @ self._weights), float(np.sqrt(variance)))
