"""How much a memory holds."""

from collections import Counter

from sqlalchemy import func
from sqlmodel import Session, col, select

from memkernel.knowledge.tables import AttemptRow, FoundRow, MotifRow, Row, SuggestionRow, TaskRow
from memkernel.summaries import Statistics

_BY = {"verdicts": "verdict", "trust": "trust", "devices": "device", "reporters": "reporter"}


def count(session: Session) -> Statistics:
    def rows(table: type[Row], **equal: object) -> int:
        return session.exec(select(func.count()).select_from(table).filter_by(**equal)).one()

    columns = [getattr(AttemptRow, name) for name in _BY.values()]
    grouped = select(func.count()).add_columns(*columns).where(~col(AttemptRow.retracted))
    by = {name: Counter[str]() for name in _BY}
    for attempts, *values in session.connection().execute(grouped.group_by(*columns)):
        for name, value in zip(_BY, values, strict=True):
            by[name][value] += attempts
    return Statistics(
        attempts=by["trust"].total(),
        tasks=rows(TaskRow),
        motifs=rows(MotifRow, retracted=False, withdrawn=False, merged_into=None),
        kernels=rows(FoundRow),
        suggestions=rows(SuggestionRow),
        **{name: dict(counts) for name, counts in by.items()},
    )
