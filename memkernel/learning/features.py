"""The features of a motif in a situation. Each is a tag, valued at its prior scale."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import product

from memkernel.knowledge.situation import Situation, kind
from memkernel.learning.constants import FEATURE_SCALES, OTHER_FEATURE_SCALE, UNSHARED_KINDS
from memkernel.learning.regression import FEATURE_UNIT, Features

# A report may carry thousands of ops or tags, and a regression grows as the square of them.
_MOST_OF_A_KIND = 40


def features(
    situation: Situation, versions: Mapping[str, list[int]], companions: Iterable[str] = ()
) -> Features:
    """`companions` are the other changes that were made in the same attempt."""
    tools = (f"tool:{name} {major}.{minor}" for name, (major, minor) in versions.items())
    return _scaled(situation.tags, (*tools, *(f"with:{other}" for other in companions)))


def known_kinds(situation: Situation) -> frozenset[str]:
    """A feature of any other kind is taken to vary as it has in the past."""
    # Params are known only from a parent, since a source does not show them all.
    known = situation.known - {"param"} | set(map(kind, situation.tags))
    crossed = {"device-family"} if {"device", "op"} <= known else set()
    return frozenset({*known, *crossed, "bias", "tool", "with"})


@lru_cache(maxsize=2048)  # A batch meets the same few situations again and again.
def _scaled(tags: frozenset[str], more: tuple[str, ...]) -> Features:
    groups = defaultdict(list)
    for tag in sorted({"bias", *tags, *more}):
        groups[kind(tag) if kind(tag) in FEATURE_SCALES else ""].append(tag)
    # Each family by itself, since there are hundreds of combinations of them.
    pairs = product(groups["device"], groups["family"] or [""])
    groups["device-family"] = [f"device-family:{device} {family}" for device, family in pairs]
    found: dict[str, int] = {}
    for name, held in groups.items():
        del held[_MOST_OF_A_KIND:]
        sharers = 1 if name in UNSHARED_KINDS else max(len(held), 1)
        scale = FEATURE_SCALES.get(name, OTHER_FEATURE_SCALE) / sharers**0.5
        found |= dict.fromkeys(held, round(scale * FEATURE_UNIT))
    return found
