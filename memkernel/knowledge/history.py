"""What has happened to a motif or an attempt: trials, versions and retraction."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from sqlmodel import Session, col, select

from memkernel.knowledge import attempts
from memkernel.knowledge.database import rows_among
from memkernel.knowledge.tables import (
    AttemptRow,
    CreditRow,
    FactRow,
    MotifRow,
    SuggestionRow,
    VersionRow,
)
from memkernel.records import Attempt, Q


class Trial(NamedTuple):
    """One attempt that applied a motif."""

    attempt: Attempt
    finding: str
    others: int  # The motifs applied with it, which share its speedup.
    forecast: Q | None  # As the suggestion that it followed gave it.


class Act(NamedTuple):
    created: datetime
    reporter: str
    detail: str


def trials(session: Session, motif: str, device: str | None, limit: int) -> list[Trial]:
    """The latest `limit`, oldest first."""
    query = (
        select(CreditRow)
        .filter_by(motif=motif)
        .join(AttemptRow)
        .where(col(CreditRow.finding).not_in(("ignored", "unmeasured")))
    )
    if device:
        query = query.where(AttemptRow.device == device)
    credits = session.exec(query.order_by(col(AttemptRow.seq).desc()).limit(limit)).all()
    ids = [credit.attempt for credit in credits]
    rows = rows_among(session, AttemptRow, AttemptRow.id, ids)
    views = {view.id: view for view in attempts.views(session, rows)}
    others = companions(session, ids)
    logs = SuggestionRow.id, SuggestionRow.shown, SuggestionRow.passed_over
    followed = {row.suggestion for row in rows if row.suggestion}
    logged = {id: shown + rest for id, shown, rest in rows_among(session, logs, logs[0], followed)}
    found = []
    for credit in reversed(credits):
        attempt, names = views[credit.attempt], {motif, *credit.named}
        told = (Q(**x["q"]) for x in logged.get(attempt.suggestion, ()) if x["motif"] in names)
        found.append(Trial(attempt, credit.finding, others[attempt.id], next(told, None)))
    return found


def companions(session: Session, ids: list[str]) -> dict[str, int]:
    """By attempt, how many motifs it is credited to beyond the first."""
    rows = rows_among(session, (CreditRow.attempt, CreditRow.finding), CreditRow.attempt, ids)
    credited = Counter(id for id, finding in rows if finding != "ignored")
    return {id: max(credited[id] - 1, 0) for id in ids}


def versions(session: Session, motif: str, limit: int) -> list[Act]:
    """The latest first, each with its number and title."""
    query = select(VersionRow).filter_by(motif=motif).order_by(col(VersionRow.version).desc())
    rows = session.exec(query.limit(limit))
    return [Act(row.created, row.reporter, f"{row.version}. {row.body['title']}") for row in rows]


def retraction(session: Session, subject: str) -> Act | None:
    """With its reason."""
    query = select(FactRow).filter_by(subject=subject, kind="retract").order_by(col(FactRow.seq))
    fact = session.exec(query.limit(1)).first()
    return Act(fact.created, fact.reporter, str(fact.body.get("reason", ""))) if fact else None


def survivor(session: Session, motif: str) -> str:
    """The id of the motif that it has merged into, or else its own."""
    return session.get_one(MotifRow, motif).merged_into or motif
