"""How alike two configs are taken to be, and two places where they run, before any evidence."""

import math
from collections.abc import Hashable, Iterable, Sequence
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


def distances(rows: Sequence[Params], columns: Sequence[Params]) -> Floats:
    """Summed over params. Every column must be among the rows."""
    total = np.zeros((len(rows), len(columns)))
    names = sorted({name for params in rows for name in params})
    for start in range(0, len(names), _AT_ONCE):
        left, right = [], []
        for name in names[start : start + _AT_ONCE]:
            codes: dict[float | str | None, int] = {}
            across = [codes.setdefault(params.get(name), len(codes)) for params in columns]
            known = len(codes)
            down = [codes.setdefault(params.get(name), len(codes)) for params in rows]
            left.append(_between(list(codes), known)[down])
            right.append(np.eye(known)[:, across])
        total += np.hstack(left) @ np.vstack(right)
    return total


def _between(values: list[float | str | None], known: int) -> Floats:
    logs = np.array([_log(value) for value in values])
    whole = logs == logs.round()
    far = np.nan_to_num(1 - np.exp(-abs(logs[:, None] - logs[:known])), nan=1)
    numbers = ~np.isnan(logs[:, None] + logs[:known])
    aligned = (whole[:, None] != whole[:known]) | ~numbers
    return np.asarray(
        (_DIFFERENT + _FAR * far + _ALIGNED * aligned) * (1 - np.eye(len(values), known))
    )


def _log(value: float | str | None) -> float:
    return math.log2(value) if isinstance(value, int | float) and value > 0 else math.nan


def covariance(distance: Floats, params: int) -> Floats:
    """Of the log speeds of configs with so many params."""
    combined = _COMBINED**2 * np.exp(-_FADE * distance)
    return np.asarray(combined + _ALONE**2 * (params - distance) + _QUIRK**2 * (distance == 0))


def numbered(things: Iterable[Hashable]) -> Integers:
    """Equal things get the same number, counting from 0."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(thing, len(numbers)) for thing in things], np.int64)


def kinship(places: Sequence[Place]) -> Floats:
    def same(field: str) -> Floats:
        codes = numbered(getattr(place, field) for place in places)
        return np.asarray(codes[:, None] == codes, float)

    apart = 1 - same("dtype")
    for axis in range(max(len(place.extents) for place in places)):
        extent = np.array([p.extents[axis] if axis < len(p.extents) else 0 for p in places])
        apart += abs(extent[:, None] - extent) / 4
    task = _ANY_KERNEL + _KERNEL * same("name") + _SHAPES * np.exp(-apart) + _CODE * same("code")
    task *= _OTHER_PARAMS + (1 - _OTHER_PARAMS) * same("names")
    return np.asarray(task * (1 + sum(share * same(level) for level, share in _HARDWARE.items())))
