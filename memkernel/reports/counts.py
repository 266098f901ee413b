"""How much a memory holds."""

from collections import Counter

from sqlalchemy import func
from sqlmodel import col, select

from memkernel.records.summaries import Statistics
from memkernel.store.tables import AttemptRow, FoundRow, MotifRow, Row, SuggestionRow, TaskRow
from memkernel.store.transaction import Transaction

_BY = {"verdicts": "verdict", "trust": "trust", "devices": "device", "reporters": "reporter"}


def count(db: Transaction) -> Statistics:
    def rows(table: type[Row], **equal: object) -> int:
        return int(db.value(select(func.count()).select_from(table).filter_by(**equal)))

    columns = [getattr(AttemptRow, name) for name in _BY.values()]
    grouped = select(func.count()).add_columns(*columns).where(~col(AttemptRow.retracted))
    by = {name: Counter[str]() for name in _BY}
    for attempts, *values in db.rows(grouped.group_by(*columns)):
        for name, value in zip(_BY, values, strict=True):
            by[name][value] += attempts
    return Statistics(
        attempts=by["trust"].total(),
        tasks=db.value(select(func.count(col(TaskRow.key).distinct()))),
        motifs=rows(MotifRow, retracted=False, withdrawn=False, merged_into=None),
        kernels=rows(FoundRow),
        suggestions=rows(SuggestionRow),
        **{name: dict(counts) for name, counts in by.items()},
    )
