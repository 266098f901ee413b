"""The features of a motif in a situation, and of a set of params.

Each has a prior scale, in units of the noise. Broad features have larger scales than narrow ones,
so a lesson carries to a new task or device until that has evidence of its own.
"""

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from memkernel.knowledge.tags import Situation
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


def motif_features(situation: Situation, companions: Iterable[str] = ()) -> Features:
    """`companions` are the other changes made in the same attempt."""
    features = Counter({0: round(_BIAS * FEATURE_UNIT)})
    for kind, (slots, scale) in _KINDS.items():
        tags = situation.of_kind(kind)
        for tag in tags:
            _hash(features, slots, tag, scale if kind in _UNSHARED else scale / len(tags) ** 0.5)
    for device in situation.of_kind("device"):
        _hash(features, _CROSSED_SLOTS, repr([device, *situation.of_kind("family")]), _CROSSED)
    for companion in companions:
        _hash(features, _COMPANION_SLOTS, companion, _COMPANION)
    return features


def unknown_slots(situation: Situation) -> NDArray[np.bool_]:
    unknown = np.zeros(SLOTS, np.bool_)
    for kind, (slots, _) in _KINDS.items():
        unknown[slots.start : slots.stop] = kind not in situation.known
    unknown[_CROSSED_SLOTS.start : _CROSSED_SLOTS.stop] = not {"device", "op"} <= situation.known
    return unknown


def change_features(
    situation: Situation, old: Params, new: Params, companions: Iterable[str] = ()
) -> Features:
    """What `new` has less what `old` has, so that going back is forecast to undo the gain."""
    changed = {name for name in new if old.get(name) != new[name]}
    features: Counter[int] = Counter()
    for sign, params in ((+1, new), (-1, old)):
        for name, scale in _param_terms(situation, params, changed):
            _hash(features, range(SLOTS), name, sign * scale)
    for companion in companions:
        _hash(features, range(SLOTS), companion, _COMPANION)
    return {slot: value for slot, value in features.items() if value}


def value_features(situation: Situation, params: Params) -> Features:
    """For validity, which depends on where a change arrives and not on where it began."""
    features: Counter[int] = Counter()
    for name, value in params.items():
        for context in ("", *situation.of_kind("arch")):
            _hash(features, range(SLOTS), f"{name}={value} {context}", 2 * _VALUE)
    return features


def _param_terms(
    situation: Situation, params: Params, changed: set[str]
) -> Iterator[tuple[str, float]]:
    contexts = {"": 1.0, repr(situation.of_kind("op")): _SAME_OPS}
    for kind, share in _CONTEXTS.items():
        contexts |= dict.fromkeys(situation.of_kind(kind), share)
    for name in changed & params.keys():
        value = params[name]
        for context, share in contexts.items():
            yield f"{name}={value} {context}", _VALUE * share
        # Thresholds passed on the way, so that 64 is known to lie between 32 and 128.
        if not isinstance(value, str) and 1 < value < 2**40:
            for power in range(1, int(math.log2(value)) + 1):
                yield f"{name}>={2**power}", _THRESHOLD
    for a, b in combinations(sorted(params)[:_MOST_PAIRED], 2):
        if a in changed or b in changed:
            yield f"{a}={params[a]} {b}={params[b]}", _PAIR


def _hash(features: Counter[int], slots: range, name: str, scale: float) -> None:
    code = zlib.crc32(name.encode(errors="replace"))  # The same in every process, unlike hash().
    sign = 1 if code >> 31 else -1  # So that collisions cancel on average.
    features[slots[code % len(slots)]] += sign * round(scale * FEATURE_UNIT)
