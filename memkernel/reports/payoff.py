"""Whether memory is paying: what the latest attempts cost, and what they gained."""

import math
from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select
from sqlmodel import col

from memkernel.records import BLAMELESS, SWEEP
from memkernel.records.summaries import Payoff
from memkernel.reports.calibration import calibration
from memkernel.reports.trends import Effort, series
from memkernel.store.tables import AttemptRow, TaskRow
from memkernel.store.transaction import Transaction

_MOST_GAIN = math.log(1000)  # So that one absurd report cannot overflow the figures.
_COLUMNS = "id seq created task_key variant language stage parent suggestion verdict trust outcome"
_REPORT = col(AttemptRow.report)
_TASKS = select(col(TaskRow.key), col(TaskRow.seq))
_LATEST = (
    select(
        *(getattr(AttemptRow, name) for name in _COLUMNS.split()),
        col(AttemptRow.latency_ms),
        col(AttemptRow.standing)["speedup", "parent"].as_float().label("speedup"),
        _REPORT["measurement", "kind"].as_string().label("kind"),
        _REPORT["rewound"].as_boolean().label("rewound"),
        _REPORT["applied"].label("applied"),
    )
    .where(
        col(AttemptRow.trust) != "claimed",
        ~col(AttemptRow.retracted),
        col(AttemptRow.verdict).not_in(BLAMELESS),
        # The better memory picks a sweep's first config, the less the others gain over it.
        ~func.coalesce(AttemptRow.run, "").startswith(SWEEP),
    )
    .order_by(col(AttemptRow.seq).desc())
)


def payoff(db: Transaction, last: int) -> Payoff:
    found = db.rows(_LATEST.limit(last + 1))
    # Ingesting made these pairs from a finished kernel: nobody was optimising.
    rewound = {id for row in found if row.rewound for id in (row.id, row.parent)}
    rows = [row for row in reversed(found[:last]) if row.id not in rewound]
    truncated = len(found) > last
    drafted = rows
    if truncated:  # An older task may have had its first valid kernel before the window.
        tasks = db.among(_TASKS, TaskRow.key, (row.task_key for row in rows))
        old = {key for key, seq in tasks if seq <= found[-1].seq}
        drafted = [row for row in rows if row.task_key not in old]
    drafting = _drafting(drafted)
    return Payoff(
        attempts=len(rows),
        verified=sum(row.trust == "verified" for row in rows),
        since=min((row.created for row in rows), default=None),
        truncated=truncated,
        first_valid=series(drafting, lambda rate: 1 / min(rate, 1) if rate else None),
        unsolved=sum(not search.achieved for search in drafting),
        gain=series(_refining(rows), lambda rate: math.exp(min(rate, _MOST_GAIN))),
        calibration=calibration(db, rows),
    )


def _drafting(rows: Sequence[Any]) -> list[Effort]:
    """For each task, device and language that began with a draft: up to its first valid kernel."""
    searches: dict[tuple[str, str, str], Effort | None] = {}
    for row in rows:
        key = row.task_key, row.variant, row.language
        if key not in searches:
            searches[key] = Effort(row.created, row.created) if row.stage == "draft" else None
        if (search := searches[key]) and not search.achieved:
            search.attempts, search.end = search.attempts + 1, row.created
            search.achieved = row.verdict == "passed"
    return [search for search in searches.values() if search]


def _refining(rows: Sequence[Any]) -> list[Effort]:
    """For each tree of timed attempts: the log speedup of its best over its root.

    So two children that beat one parent count once, and winning back a loss counts for nothing.
    """
    searches: dict[str, Effort] = {}
    places = {row.id: (row.id, 0.0) for row in rows if row.latency_ms or row.speedup}
    for row in rows:
        measured = row.speedup or row.verdict != "passed"
        if row.stage != "refine" or row.parent not in places or not measured:
            continue
        root, level = places[row.parent]
        search = searches.setdefault(root, Effort(row.created, row.created))
        search.attempts, search.end = search.attempts + 1, row.created
        if row.speedup:
            gain = math.log(row.speedup)
            won = row.outcome == "faster" and row.kind != "library-only"
            places[row.id] = root, (level := level + (gain if won else min(gain, 0)))
            search.achieved = max(search.achieved, level)
    return list(searches.values())
