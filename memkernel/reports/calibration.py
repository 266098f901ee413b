"""Scores the forecasts that were logged with suggestions, before their attempts were made."""

import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import fmean
from typing import Any, Literal

from sqlmodel import select

from memkernel.records import Q
from memkernel.records.summaries import Calibration, Rate
from memkernel.store.tables import CreditRow, SuggestionRow
from memkernel.store.transaction import Transaction

_MOST = 2000  # Attempts. A logged suggestion is large, and more would add little precision.
_FEWEST = 20
_BANDS = 0.5, 0.8, 0.9
_Z95 = 1.96
_LOGGED = select(SuggestionRow.id, SuggestionRow.question, SuggestionRow.shown)
_CREDITS = select(CreditRow.attempt, CreditRow.motif, CreditRow.finding)


def calibration(db: Transaction, rows: Sequence[Any]) -> Calibration:
    """`rows` are attempts, oldest first, in the columns that `payoff` reads."""
    pairs = list(_forecast(db, [row for row in rows if row.suggestion][-_MOST:]))
    timed = [(q, row.speedup) for q, row in pairs if row.speedup and row.stage == "refine"]
    valid = sorted((q.p_valid, row.verdict == "passed") for q, row in pairs)
    bands = groupby(valid, key=lambda pair: bisect(_BANDS, pair[0]))
    return Calibration(
        coverage=_rate([(0.8, q.low <= gain <= q.high) for q, gain in timed]) if timed else None,
        below=sum(gain < q.low for q, gain in timed),
        above=sum(gain > q.high for q, gain in timed),
        valid=_rate(valid) if valid else None,
        valid_by_forecast=tuple(_rate(list(band)) for _, band in bands),
    )


def _forecast(db: Transaction, rows: Sequence[Any]) -> Iterator[tuple[Q, Any]]:
    """A forecast is for one motif on one parent, so only such an attempt can test it."""
    suggestions = db.among(_LOGGED, SuggestionRow.id, {row.suggestion for row in rows})
    logged = {suggestion.id: suggestion for suggestion in suggestions}
    credited: dict[str, list[str]] = {row.id: [] for row in rows}
    for attempt, motif, finding in db.among(_CREDITS, CreditRow.attempt, credited):
        credited[attempt] += [motif] * (finding != "ignored")
    for row in rows:
        suggestion = logged[row.suggestion]
        if (row.parent or "").startswith(suggestion.question.get("parent", "")):
            applied = row.applied or credited[row.id]
            yield from ((Q(**x["q"]), row) for x in suggestion.shown if [x["motif"]] == applied)


def _rate(trials: Sequence[tuple[float, bool]]) -> Rate:
    count = len(trials)
    forecast, observed = map(fmean, zip(*trials, strict=True))
    # Wilson's interval, which holds for few trials and for rates near 0 or 1.
    pull = _Z95**2 / count
    middle = (observed + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * observed * (1 - observed) + pull**2 / 4) / (1 + pull)
    low, high = max(middle - reach, 0), min(middle + reach, 1)
    finding: Literal["consistent", "higher", "lower"]
    finding = "higher" if low > forecast else "lower" if high < forecast else "consistent"
    return Rate(
        attempts=count,
        forecast=forecast,
        observed=observed,
        low=low,
        high=high,
        finding=finding if count >= _FEWEST else None,
    )
