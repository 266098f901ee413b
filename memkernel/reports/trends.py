"""A ratio over time. Attempts of one search are not independent, so searches are the sample."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Literal

from memkernel.records.summaries import Period, Series

_FEWEST = 8  # Searches, for an interval. A trend needs as many in each half.
_T95 = 2.36  # Student's t for so few; for more it errs on the side of claiming nothing.
_PERIODS, _PER_PERIOD = 6, 4


@dataclass
class Effort:
    """What some attempts at one task achieved."""

    start: datetime
    end: datetime
    attempts: int = 0
    achieved: float = 0


def series(searches: Iterable[Effort], shown: Callable[[float], float | None]) -> Series:
    """The mean achievement of an attempt, over time. `shown` converts it for display."""
    ordered = sorted(searches, key=lambda search: search.start)
    if not (count := len(ordered)):
        return Series()
    parts = min(max(count // _PER_PERIOD, 1), _PERIODS)
    edges = pairwise(count * part // parts for part in range(parts + 1))
    periods = tuple(_period(ordered[start:end], shown) for start, end in edges)
    rate, error = _rate(ordered)
    ends = [shown(max(rate + side * _T95 * error, 0)) for side in (-1, 1)]
    bounds = sorted(end for end in ends if end is not None)
    low, high = bounds if count >= _FEWEST and len(bounds) == 2 else (None, None)
    return Series(
        searches=count,
        attempts=sum(period.attempts for period in periods),
        value=shown(rate),
        low=low,
        high=high,
        trend=_trend(ordered[: count // 2], ordered[count // 2 :]),
        periods=periods,
    )


def _period(searches: Sequence[Effort], shown: Callable[[float], float | None]) -> Period:
    return Period(
        start=searches[0].start,
        end=max(search.end for search in searches),
        searches=len(searches),
        attempts=sum(search.attempts for search in searches),
        value=shown(_rate(searches)[0]),
    )


def _rate(searches: Sequence[Effort]) -> tuple[float, float]:
    """The ratio of the sums, and its standard error."""
    count, attempts = len(searches), sum(search.attempts for search in searches)
    rate = sum(search.achieved for search in searches) / attempts
    squares = sum((search.achieved - rate * search.attempts) ** 2 for search in searches)
    return rate, math.sqrt(squares * count / max(count - 1, 1)) / attempts


def _trend(
    earlier: Sequence[Effort], later: Sequence[Effort]
) -> Literal["improving", "worsening", "unclear"] | None:
    if len(earlier) < _FEWEST:
        return None
    (old, old_error), (new, new_error) = _rate(earlier), _rate(later)
    if math.isclose(old, new) or abs(new - old) <= _T95 * math.hypot(old_error, new_error):
        return "unclear"
    return "improving" if new > old else "worsening"
