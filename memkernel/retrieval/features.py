"""The features of a motif in a situation, and of a set of params.

Each has a prior scale, in units of the noise. Broad features have larger scales than narrow ones,
so a lesson carries to a new task or device until that has evidence of its own.
"""

import math
import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from memkernel.knowledge.tags import Situation, kind
from memkernel.records import Params
from memkernel.retrieval.regression import FEATURE_UNIT, SLOTS, Features

_BIAS = 2.8
_COMPANION = 6.0  # Wider than a motif's own prior: a gain in company is weak evidence for it.
_COMPANION_SLOTS = range(1, 64)
# Each kind of tag has slots of its own, so that a question can leave it unknown. Its scale is
# shared among the tags of that kind.
_KINDS: dict[str, tuple[range, float]] = {
    "vendor": (range(64, 80), 0.8),
    "arch": (range(80, 112), 0.6),
    "device": (range(112, 176), 0.5),
    "family": (range(176, 240), 1.0),
    "op": (range(240, 368), 1.0),
    "size": (range(368, 400), 0.6),
    "dtype": (range(400, 432), 0.3),
    "reduce": (range(432, 464), 0.9),
    "bound": (range(464, 496), 0.8),
    "has": (range(496, 624), 1.3),
    "uses": (range(624, 752), 1.1),
}
_UNSHARED = ("has", "uses")  # One of these can decide a gain, however many others hold.
_CROSSED_SLOTS = range(752, 816)
_CROSSED = 0.4

_VALUE, _THRESHOLD, _PAIR = 1.0, 0.5, 0.4
_CONTEXTS = {"vendor": 0.7, "arch": 0.4, "device": 0.4, "size": 0.3, "dtype": 0.3, "reduce": 0.4}
_SAME_OPS = 0.6
_MOST_PAIRED = 32  # Pairs grow as the square of the number of params.
_ALL = range(SLOTS)
_REMEMBERED = 2048  # A batch meets the same few situations and values again and again.
_Terms = tuple[tuple[str, float], ...]


def motif_features(situation: Situation, companions: Iterable[str] = ()) -> Features:
    """`companions` are the other changes made in the same attempt."""
    features = dict(_situated(situation.tags))
    _hash(features, _COMPANION_SLOTS, ((companion, _COMPANION) for companion in companions))
    return features


@lru_cache(maxsize=_REMEMBERED)
def _situated(tags: frozenset[str]) -> Features:
    features = {0: round(_BIAS * FEATURE_UNIT)}
    for name, (slots, scale) in _KINDS.items():
        held = _of_kind(tags, name)
        shared = 1 if name in _UNSHARED else len(held) ** 0.5
        _hash(features, slots, ((tag, scale / shared) for tag in held))
    crossed = (repr([device, *_of_kind(tags, "family")]) for device in _of_kind(tags, "device"))
    _hash(features, _CROSSED_SLOTS, ((name, _CROSSED) for name in crossed))
    return features


def unknown_slots(situation: Situation) -> NDArray[np.bool_]:
    unknown = np.zeros(SLOTS, np.bool_)
    for name, (slots, _) in _KINDS.items():
        unknown[slots.start : slots.stop] = name not in situation.known
    unknown[_CROSSED_SLOTS.start : _CROSSED_SLOTS.stop] = not {"device", "op"} <= situation.known
    return unknown


def change_features(
    situation: Situation, old: Params, new: Params, companions: Iterable[str] = ()
) -> Features:
    """What `new` has less what `old` has, so that going back is forecast to undo the gain."""
    changed = {name for name in new if old.get(name) != new[name]}
    contexts = _contexts(situation.tags)
    features: dict[int, int] = {}
    for sign, params in ((+1, new), (-1, old)):
        for name in changed & params.keys():
            for slot, value in _of_value(contexts, name, params[name]).items():
                features[slot] = features.get(slot, 0) + sign * value
        _hash(features, _ALL, ((pair, sign * _PAIR) for pair in _pairs(params, changed)))
    _hash(features, _ALL, ((companion, _COMPANION) for companion in companions))
    return {slot: value for slot, value in features.items() if value}


def value_features(situation: Situation, params: Params) -> Features:
    """For validity, which depends on where a change arrives and not on where it began."""
    contexts = "", *_of_kind(situation.tags, "arch")
    names = (f"{name}={value} {c}" for name, value in params.items() for c in contexts)
    features: dict[int, int] = {}
    _hash(features, _ALL, ((name, 2 * _VALUE) for name in names))
    return features


def _of_kind(tags: frozenset[str], name: str) -> list[str]:
    return _by_kind(tags).get(name, [])


@lru_cache(maxsize=256)
def _by_kind(tags: frozenset[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for tag in sorted(tags):
        found.setdefault(kind(tag), []).append(tag)
    return found


@lru_cache(maxsize=_REMEMBERED)
def _contexts(tags: frozenset[str]) -> _Terms:
    contexts = {"": 1.0, repr(_of_kind(tags, "op")): _SAME_OPS}
    for name, share in _CONTEXTS.items():
        contexts |= dict.fromkeys(_of_kind(tags, name), share)
    return tuple(contexts.items())


@lru_cache(maxsize=_REMEMBERED, typed=True)  # 1, 1.0 and True are different values.
def _of_value(contexts: _Terms, name: str, value: float | str) -> Features:
    features: dict[int, int] = {}
    _hash(features, _ALL, ((f"{name}={value} {c}", _VALUE * share) for c, share in contexts))
    # Thresholds passed on the way, so that 64 is known to lie between 32 and 128.
    if not isinstance(value, str) and 1 < value < 2**40:
        powers = range(1, int(math.log2(value)) + 1)
        _hash(features, _ALL, ((f"{name}>={2**power}", _THRESHOLD) for power in powers))
    return features


def _pairs(params: Params, changed: set[str]) -> Iterator[str]:
    for a, b in combinations(sorted(params)[:_MOST_PAIRED], 2):
        if a in changed or b in changed:
            yield f"{a}={params[a]} {b}={params[b]}"


def _hash(features: dict[int, int], slots: range, terms: Iterable[tuple[str, float]]) -> None:
    for name, scale in terms:
        code = zlib.crc32(name.encode(errors="replace"))  # The same in every process.
        sign = 1 if code >> 31 else -1  # So that collisions cancel on average.
        slot = slots[code % len(slots)]
        features[slot] = features.get(slot, 0) + sign * round(scale * FEATURE_UNIT)
