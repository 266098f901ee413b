"""Which kernels are worth building on."""

import math
from collections.abc import Callable

from memkernel.agent.search import Search
from memkernel.code.tags import kernel_tags
from memkernel.records import Attempt

_POOL = 3
_OPTIMISM = 0.3  # in log speed: a fresh parent may be this far behind and still get its turn


def pool(search: Search) -> list[Attempt]:
    """The best, and the quickest of each other mix of techniques."""
    passed = [a for a in search.attempts if a.verdict == "passed" and not a.left_to_library]
    passed = passed or search.leaders
    kinds: dict[frozenset[str], Attempt] = {}
    for attempt in sorted(passed, key=lambda a: (a is not search.best, -_lag(search, a))):
        tags = kernel_tags(attempt.source or "", attempt.language)
        kinds.setdefault(frozenset(tag for tag in tags if tag.startswith("uses:")), attempt)
    return list(kinds.values())[:_POOL]


def _lag(search: Search, attempt: Attempt) -> float:
    """Its log speed beside the best's, at most 0. Eager is what both were timed in turns with."""
    own, best = attempt.speedup.eager, search.best.speedup.eager if search.best else None
    return min(math.log(own / best), 0) if own and best else 0


def choose(search: Search, promise: Callable[[Attempt], float]) -> Attempt:
    """`promise` is the gain that memory expects from a parent. Each try on it halves the hope."""

    def value(parent: Attempt) -> float:
        tries = sum(child.generation is not None for child in search.children(parent))
        return _lag(search, parent) + (promise(parent) + _OPTIMISM) * 0.5**tries

    return max(pool(search), key=value)
