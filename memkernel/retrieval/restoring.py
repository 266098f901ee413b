"""Merges exported entries into this memory. Evidence and values are learned again from them."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from sqlmodel import Session, select

from memkernel.errors import InputError, NotFoundError
from memkernel.knowledge import attempts, distil, extracts, merging, motifs
from memkernel.knowledge.batch import Arrival
from memkernel.knowledge.database import find, tick
from memkernel.knowledge.entries import (
    AttemptEntry,
    Entry,
    ExampleEntry,
    FactEntry,
    KernelEntry,
    MotifEntry,
    SuggestionEntry,
    TaskEntry,
)
from memkernel.knowledge.tables import (
    AttemptRow,
    ExampleRow,
    FactRow,
    MotifRow,
    SuggestionRow,
    VersionRow,
)
from memkernel.retrieval import learning


def restore(session: Session, entries: Sequence[Entry], keep_trust: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    for batched, run in groupby(entries, key=lambda entry: isinstance(entry, AttemptEntry)):
        if batched:
            tried = [entry for entry in run if isinstance(entry, AttemptEntry)]
            arrivals = [_arrival(entry, keep_trust) for entry in tried]
            batch = learning.admit(session, arrivals, {e.id: e.credited for e in tried})
            counts.update(attempts=len(batch.new), duplicates=len(tried) - len(batch.new))
        else:
            counts.update(filter(None, [_restore(session, entry, keep_trust) for entry in run]))
    return counts


def _arrival(entry: AttemptEntry, keep_trust: bool) -> Arrival:
    if keep_trust and entry.trust == "verified" and not entry.report.measurement:
        raise InputError(f"{entry.id} is called verified, but has no measurement.")
    # Trust keeps some latencies from being divided, and a file's attempts may all lose theirs.
    speedup = entry.standing.get("speedup")
    comparable = not entry.report.parent or (isinstance(speedup, dict) and speedup.get("parent"))
    trust = entry.trust if keep_trust else "claimed"
    return Arrival(
        entry.report, entry.reporter, trust, entry.id, entry.created, entry.stage, bool(comparable)
    )


def _restore(session: Session, entry: Entry, keep_trust: bool) -> str | None:
    """Returns what it counts as."""
    match entry:
        case MotifEntry():
            return "motifs" if _motif(session, entry) else "duplicates"
        case KernelEntry():
            return "kernels" if extracts.add_kernel(session, entry.kernel) else "duplicates"
        case TaskEntry():
            return "tasks" if attempts.store_task(session, entry.task)[1] else "duplicates"
        case ExampleEntry():
            return "examples" if _example(session, entry) else "duplicates"
        case FactEntry():
            _fact(session, entry, keep_trust)
        case SuggestionEntry() if not session.get(SuggestionRow, entry.id):
            session.add(SuggestionRow(**entry.model_dump(exclude={"type"})))
            session.flush()
    return None


def _motif(session: Session, entry: MotifEntry) -> bool:
    known = session.get(MotifRow, entry.id)
    have = known.version if known else 0
    bodies = [motifs.body(version.lesson) for version in entry.versions]
    # Where each memory has changed a motif in its own way, this one keeps its own.
    if known and bodies[have - 1 : have] != [known.body]:
        return False
    for version in entry.versions[have:]:
        row = motifs.save(session, entry.id, version.lesson)
        stored = session.get_one(VersionRow, (row.id, row.version))
        stored.created, stored.reporter = version.created, version.reporter
        if not known:
            row.withdrawn = entry.withdrawn
            merging.unsettle(session, row)
    return not known


def _example(session: Session, entry: ExampleEntry) -> bool:
    if session.get(ExampleRow, entry.id):
        return False
    motif = find(session, MotifRow, entry.motif)
    attempt = find(session, AttemptRow, entry.attempt) if entry.attempt else None
    if attempt and (attempt.retracted or distil.finding_of(attempt, entry.example.stage) == "loss"):
        return False  # More is known of it here.
    if not attempt:
        extracts.count_sighting(session, motif, entry.example)
    body = entry.example.model_dump(mode="json", exclude_defaults=True)
    winner = attempt.id if attempt else None
    session.add(
        ExampleRow(id=entry.id, seq=tick(session), motif=motif.id, attempt=winner, body=body)
    )
    if motif.withdrawn:
        distil.refound(session, motif.id)
    return True


def _fact(session: Session, entry: FactEntry, keep_trust: bool) -> None:
    dates = session.exec(select(FactRow.created).filter_by(subject=entry.subject)).all()
    if entry.created in dates:
        return
    row = session.get(AttemptRow, entry.subject)
    motif = session.get(MotifRow, entry.subject) if entry.kind == "retract" else None
    if not (row or motif):
        raise NotFoundError(f"No attempt or motif has the id {entry.subject!r}.")
    kind = "claim" if entry.kind != "retract" and not keep_trust else entry.kind
    if kind == "claim" and row and row.trust != "claimed":
        return  # A file's word does not replace a result that is trusted more.
    fields = entry.model_dump(exclude={"type", "kind"})
    session.add(FactRow(seq=tick(session), kind=kind, **fields))
    if row:
        learning.relearn(session, row, keep_credits=True)
    elif motif:
        motif.retracted = True
        merging.unsettle(session, motif)
