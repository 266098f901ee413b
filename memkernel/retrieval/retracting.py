"""Withdraws all that one reporter wrote."""

from sqlmodel import Session, col, select

from memkernel.knowledge import attempts, merging, motifs
from memkernel.knowledge.database import Database
from memkernel.knowledge.tables import AttemptRow, MotifRow, VersionRow
from memkernel.records import Lesson, Retracted
from memkernel.retrieval import learning

_AT_ONCE = 50  # Other writers get their turn in between, and a rerun goes on where this stopped.


def retract_reporter(database: Database, reporter: str, reason: str, by: str) -> Retracted:
    standing = select(AttemptRow).filter_by(reporter=reporter, retracted=False)
    # Newest first, so that no child is learned again only to be retracted.
    page, total = standing.order_by(col(AttemptRow.seq).desc()).limit(_AT_ONCE), 0
    while True:
        with database.write(by) as session:
            for row in (rows := session.exec(page).all()):
                attempts.add_fact(session, row.id, "retract", {"reason": reason})
                learning.relearn(session, row)
            total += len(rows)
            if not rows:
                return Retracted(attempts=total, **_motifs(session, reporter, reason))


def _motifs(session: Session, reporter: str, reason: str) -> dict[str, int]:
    counts = {"motifs": 0, "edits": 0}
    touched = col(MotifRow.id).in_(select(VersionRow.motif).filter_by(reporter=reporter))
    standing = select(MotifRow).filter_by(retracted=False, withdrawn=False).where(touched)
    for row in session.exec(standing).all():
        query = select(VersionRow).filter_by(motif=row.id).order_by(col(VersionRow.version))
        versions = session.exec(query).all()
        first, last = versions[0], versions[-1]
        if merging.author(session, row) == reporter:
            attempts.add_fact(session, row.id, "retract", {"reason": reason, "author": reporter})
            row.retracted = True
            counts["motifs"] += 1
        elif last.reporter == reporter and last is not first:
            others = [version for version in versions if version.reporter != reporter] or [first]
            motifs.save(session, row.id, Lesson(**others[-1].body))
            counts["edits"] += 1
    return counts
