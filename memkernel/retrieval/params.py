"""The features of a set of params."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import combinations

from memkernel.knowledge.tags import Situation
from memkernel.records import Params
from memkernel.retrieval.features import _COMPANION, _hash, _of_kind
from memkernel.retrieval.regression import SLOTS, Features

_VALUE, _THRESHOLD, _PAIR = 1.0, 0.5, 0.4
_CONTEXTS = {"vendor": 0.7, "arch": 0.4, "device": 0.4, "size": 0.3, "dtype": 0.3, "reduce": 0.4}
_SAME_OPS = 0.6
_MOST_PAIRED = 32  # Pairs grow as the square of the number of params.
_ALL = range(SLOTS)
_REMEMBERED = 2048
_Terms = tuple[tuple[str, float], ...]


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
