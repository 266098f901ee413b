"""How alike two configs are taken to be, and two places where they run, before any evidence."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from memkernel.records import Params
from memkernel.retrieval.regression import Floats, Integers

# Two values of one param are at most 1 apart: for differing at all, for lying far apart on a log
# scale, and for only one of them being a power of two.
_DIFFERENT, _FAR, _ALIGNED = 0.3, 0.5, 0.2
# Prior deviations: of each value alone, of values in combination, and of a config's own quirks.
_ALONE, _COMBINED, _QUIRK = 0.17, 0.4, 0.1
_FADE = 0.55  # How quickly what holds for one combination fades with distance.
_AT_ONCE = 16  # Params, which bounds the memory that many distinct values take.
_HARDWARE = {"vendor": 0.7, "architecture": 0.05, "device": 0.35}  # Beside 1 for any hardware.
_ANY_KERNEL, _KERNEL, _SHAPES, _CODE = 0.45, 0.2, 0.25, 0.1
_OTHER_PARAMS = 0.6  # What is left of all that, if the params' names differ.


class Place(NamedTuple):
    """Where params ran. Only places with the same task name or op family are ever compared."""

    vendor: str
    architecture: str
    device: str
    name: str
    task: str
    code: str
    dtype: str
    extents: tuple[float, ...]  # Of the shapes, in powers of two.
    names: tuple[str, ...]  # Of the params.


def distances(configs: Sequence[Params], columns: Integers) -> tuple[Floats, int]:
    """From every config to those at `columns`, summed over params; and the number of params."""
    total = np.zeros((len(configs), len(columns)))
    names = sorted(set().union(*configs))
    table = zip(*(map(params.get, names) for params in configs), strict=True)
    varied = [values for values in table if values.count(values[0]) < len(values)]
    for start in range(0, len(varied), _AT_ONCE):
        left, right = [], []
        for values in varied[start : start + _AT_ONCE]:
            codes = numbered(values)
            used = np.flatnonzero(np.bincount(codes[columns]))
            left.append(_between(list(dict.fromkeys(values)), used)[codes])
            right.append(used[:, None] == codes[columns])
        total += np.hstack(left) @ np.vstack(right, dtype=float)
    return total, len(names)


def _between(values: list[float | str | None], known: Integers) -> Floats:
    logs = np.array([_log(value) for value in values])
    whole = logs == logs.round()
    far = 1 - np.exp(-abs(logs[:, None] - logs[known]))
    apart = _DIFFERENT + _FAR * far + _ALIGNED * (whole[:, None] != whole[known])
    apart = np.fmin(apart, 1)  # What is not a positive number has no log.
    apart[known, np.arange(len(known))] = 0
    return np.asarray(apart)


def _log(value: float | str | None) -> float:
    return math.log2(value) if isinstance(value, int | float) and value > 0 else math.nan


def covariance(distance: Floats, params: int) -> Floats:
    """Of the log speeds of configs with so many params."""
    total = np.exp(-_FADE * distance + math.log(_COMBINED**2))
    total += _ALONE**2 * (params - distance)
    total[distance == 0] += _QUIRK**2
    return np.asarray(total)


def numbered(things: Sequence[Hashable]) -> Integers:
    """Equal things get the same number, counting from 0."""
    numbers = {thing: number for number, thing in enumerate(dict.fromkeys(things))}
    return np.fromiter(map(numbers.__getitem__, things), np.int64, len(things))


def kinship(places: Sequence[Place]) -> Floats:
    def same(field: str) -> Floats:
        codes = numbered([getattr(place, field) for place in places])
        return np.asarray(codes[:, None] == codes, float)

    apart = 1 - same("dtype")
    for axis in range(max(len(place.extents) for place in places)):
        extent = np.array([p.extents[axis] if axis < len(p.extents) else 0 for p in places])
        apart += abs(extent[:, None] - extent) / 4
    task = _ANY_KERNEL + _KERNEL * same("name") + _SHAPES * np.exp(-apart) + _CODE * same("code")
    task *= _OTHER_PARAMS + (1 - _OTHER_PARAMS) * same("names")
    return np.asarray(task * (1 + sum(share * same(level) for level, share in _HARDWARE.items())))
