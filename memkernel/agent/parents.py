"""Which kernels are worth building on."""

import math
from collections.abc import Callable

from memkernel.agent.run import Run
from memkernel.code.tags import kernel_tags
from memkernel.records import Attempt

_POOL = 3
_OPTIMISM = 0.3  # in log speed: a fresh parent may be this far behind and still get its turn


def pool(run: Run) -> list[Attempt]:
    """The best, and the quickest of each other mix of techniques."""
    passed = [a for a in run.attempts if a.verdict == "passed" and not a.left_to_library]
    passed = passed or run.leaders
    kinds: dict[frozenset[str], Attempt] = {}
    for attempt in sorted(passed, key=lambda a: (a is not run.best, -_lag(run, a))):
        tags = kernel_tags(attempt.source or "", attempt.language)
        kinds.setdefault(frozenset(tag for tag in tags if tag.startswith("uses:")), attempt)
    return list(kinds.values())[:_POOL]


def _lag(run: Run, attempt: Attempt) -> float:
    """Its log speed beside the best's, at most 0. Eager is what both were timed in turns with."""
    own, best = attempt.speedup.eager, run.best.speedup.eager if run.best else None
    return min(math.log(own / best), 0) if own and best else 0


def choose(run: Run, promise: Callable[[Attempt], float]) -> Attempt:
    """`promise` is the gain that memory expects from a parent. Each try on it halves the hope."""

    def value(parent: Attempt) -> float:
        tries = sum(child.generation is not None for child in run.children(parent))
        return _lag(run, parent) + (promise(parent) + _OPTIMISM) * 0.5**tries

    return max(pool(run), key=value)
