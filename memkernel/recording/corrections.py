"""Second measurements and retractions. Each is a new fact, and nothing recorded is changed."""

from sqlmodel import col, select

from memkernel.errors import InputError
from memkernel.knowledge import merging, motifs
from memkernel.knowledge.merging import Keys
from memkernel.recording.learn import merge, relearn
from memkernel.recording.standing import may_confirm
from memkernel.records import Attempt, Lesson, Motif, Result, Retracted
from memkernel.store import attempts
from memkernel.store.database import Database
from memkernel.store.tables import AttemptRow, FactRow, Json, MotifRow, VersionRow
from memkernel.store.transaction import Transaction, only

_AT_ONCE = 50  # Other writers get their turn in between, and a rerun goes on where this stopped.


def confirm(db: Transaction, id: str, result: Result, *, may_verify: bool) -> Attempt:
    first = attempts.find(db, id)
    if not may_confirm(first, result):
        raise InputError(
            f"{first.id} ran on {first.hardware}, not {result.hardware}. "
            "Record this result as a new attempt.",
            "hardware",
        )
    body = result.model_dump(mode="json", include=set(Result.model_fields))
    add_fact(db, first.id, "confirm" if may_verify and result.is_full else "report", body)
    relearn(db, with_children(db, first.id))
    return attempts.find(db, first.id)


def retract(db: Transaction, id: str, reason: str) -> Attempt | Motif:
    attempt, motif = db.matches(AttemptRow, id), db.matches(MotifRow, id)
    matches: list[AttemptRow | MotifRow] = [*attempt, *motif]
    row = only(matches, "attempt or motif", id)
    if attempt:
        _retract_attempts(db, [] if row.retracted else [row.id], reason)
        return attempts.find(db, row.id)
    if not row.retracted:
        rows = [*motif, *merging.retracted_with(db, motif[0], db.reporter)]
        merge(db, _retract_motifs(db, rows, reason))
    return motifs.view(db.one(MotifRow, row.id))


def retract_reporter(database: Database, reporter: str, reason: str, by: str) -> Retracted:
    standing = select(AttemptRow.id).filter_by(reporter=reporter, retracted=False)
    # Newest first, so that no child is learned again only to be retracted.
    page, total = standing.order_by(col(AttemptRow.seq).desc()).limit(_AT_ONCE), 0
    while True:
        with database.write(by) as db:
            if not (ids := db.column(page)):
                return Retracted(attempts=total, **_undo_motifs(db, reporter, reason))
            _retract_attempts(db, ids, reason)
            total += len(ids)


def add_fact(db: Transaction, subject: str, kind: str, body: Json) -> None:
    fact = {"seq": db.tick(), "reporter": db.reporter, "subject": subject, "kind": kind}
    db.insert(FactRow, [fact | {"body": body}])


def with_children(db: Transaction, *ids: str) -> list[str]:
    """A child is read against its parent's latency and profile, so it changes with them."""
    children = db.among(AttemptRow, AttemptRow.parent, ids)
    return [*ids, *(child.id for child in children if not child.retracted)]


def _retract_attempts(db: Transaction, ids: list[str], reason: str) -> None:
    for id in ids:
        add_fact(db, id, "retract", {"reason": reason})
    relearn(db, with_children(db, *ids))


def _retract_motifs(db: Transaction, rows: list[MotifRow], reason: str) -> Keys:
    for row in rows:
        add_fact(db, row.id, "retract", {"reason": reason})
        db.update(MotifRow, row.id, retracted=True)
    return {row.duplicate_key for row in rows}


def _undo_motifs(db: Transaction, reporter: str, reason: str) -> dict[str, int]:
    """Retracts the reporter's own motifs, and undoes its edits that nobody has built on."""
    touched = col(MotifRow.id).in_(select(VersionRow.motif).filter_by(reporter=reporter))
    own, edits, keys = [], 0, Keys()
    for row in db.rows(select(MotifRow).filter_by(retracted=False, withdrawn=False).where(touched)):
        versions = sorted(db.among(VersionRow, VersionRow.motif, [row.id]), key=lambda v: v.version)
        if merging.author(db, row) == reporter:
            own.append(row)
        elif len(versions) > 1 and versions[-1].reporter == reporter:
            earlier = next((v for v in versions[::-1] if v.reporter != reporter), versions[0])
            keys |= motifs.save(db, row.id, Lesson(**earlier.body))
            edits += 1
    merge(db, keys | _retract_motifs(db, own, reason))
    return {"motifs": len(own), "edits": edits}
