"""How alike two configs are taken to be, and two places where they run, before any evidence."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from memkernel.learning import constants
from memkernel.learning.regression import Floats, Integers
from memkernel.records import Params

_AT_ONCE = 16  # Params, which bounds the memory that many distinct values take.


class Place(NamedTuple):
    """Where params ran. Places are compared only within one computation or op family."""

    vendor: str
    architecture: str
    device: str
    computation: str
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
    apart = (
        constants.VALUES_DIFFER
        + constants.VALUES_FAR * far
        + constants.VALUES_UNALIGNED * (whole[:, None] != whole[known])
    )
    apart = np.fmin(apart, 1)  # What is not a positive number has no log.
    apart[known, np.arange(len(known))] = 0
    return np.asarray(apart)


def _log(value: float | str | None) -> float:
    return math.log2(value) if isinstance(value, int | float) and value > 0 else math.nan


def covariance(distance: Floats, params: int) -> Floats:
    """The covariance of the log speeds of configs that have so many params."""
    total = np.exp(-constants.COMBINATION_FADE * distance + math.log(constants.COMBINED_EFFECT**2))
    total += constants.VALUE_EFFECT**2 * (params - distance)
    total[distance == 0] += constants.QUIRK_EFFECT**2
    return np.asarray(total)


def numbered(things: Sequence[Hashable]) -> Integers:
    """Equal things get the same number, counting from 0."""
    numbers = {thing: number for number, thing in enumerate(dict.fromkeys(things))}
    return np.fromiter(map(numbers.__getitem__, things), np.int64, len(things))


def similarity(places: Sequence[Place]) -> Floats:
    """How much of an effect each two places share."""

    def same(field: str) -> Floats:
        codes = numbered([getattr(place, field) for place in places])
        return np.asarray(codes[:, None] == codes, float)

    apart = 1 - same("dtype")
    for axis in range(max(len(place.extents) for place in places)):
        extent = np.array([p.extents[axis] if axis < len(p.extents) else 0 for p in places])
        apart += abs(extent[:, None] - extent) / 4
    task = (
        constants.ANY_KERNEL_SHARE
        + constants.COMPUTATION_SHARE * same("computation")
        + constants.SHAPES_SHARE * np.exp(-apart)
        + constants.CODE_SHARE * same("code")
    )
    task *= constants.OTHER_PARAMS_SHARE + (1 - constants.OTHER_PARAMS_SHARE) * same("names")
    return np.asarray(
        task * (1 + sum(share * same(level) for level, share in constants.HARDWARE_SHARES.items()))
    )
