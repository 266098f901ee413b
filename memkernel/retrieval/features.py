"""The features of a motif in a situation.

Each has a prior scale, in units of the noise. Broad features have larger scales than narrow ones,
so a lesson carries to a new task or device until that has evidence of its own.
"""

import zlib
from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from memkernel.knowledge.tags import Situation, kind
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
# Each version has an effect of its own, which a forecast for another leaves out.
_TOOL_SLOTS, _TOOL = range(960, 1024), 1.5

_REMEMBERED = 2048  # A batch meets the same few situations and values again and again.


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


def toolchain_features(versions: Mapping[str, object]) -> Features:
    features: dict[int, int] = {}
    scale = _TOOL / (len(versions) or 1) ** 0.5
    _hash(features, _TOOL_SLOTS, ((repr(tool), scale) for tool in versions.items()))
    return features


def unknown_slots(situation: Situation) -> NDArray[np.bool_]:
    unknown = np.zeros(SLOTS, np.bool_)
    for name, (slots, _) in _KINDS.items():
        unknown[slots.start : slots.stop] = name not in situation.known
    unknown[_CROSSED_SLOTS.start : _CROSSED_SLOTS.stop] = not {"device", "op"} <= situation.known
    return unknown


def _of_kind(tags: frozenset[str], name: str) -> list[str]:
    return _by_kind(tags).get(name, [])


@lru_cache(maxsize=256)
def _by_kind(tags: frozenset[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for tag in sorted(tags):
        found.setdefault(kind(tag), []).append(tag)
    return found


def _hash(features: dict[int, int], slots: range, terms: Iterable[tuple[str, float]]) -> None:
    for name, scale in terms:
        code = zlib.crc32(name.encode(errors="replace"))  # The same in every process.
        sign = 1 if code >> 31 else -1  # So that collisions cancel on average.
        slot = slots[code % len(slots)]
        features[slot] = features.get(slot, 0) + sign * round(scale * FEATURE_UNIT)
