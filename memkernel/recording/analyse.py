"""Step one of recording: reads the sources. It takes no lock and writes nothing."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from memkernel.identity.code import fingerprint, template
from memkernel.identity.ids import digest
from memkernel.identity.tasks import task_keys
from memkernel.knowledge import motifs
from memkernel.knowledge.changes import read_change, with_motifs
from memkernel.recording.arrivals import Arrival, Lookup
from memkernel.records import Change, Kernel, Report
from memkernel.store import attempts
from memkernel.store.database import Database
from memkernel.store.tables import MotifRow

# Like `map`. The service passes one that shares a large batch among other processes.
Mapper = Callable[[Callable[..., Any], Sequence["Pair"]], Iterable[Any]]
NO_CHANGE = Change()


class Pair(NamedTuple):
    parent: Kernel | None  # None if there is no source in the same language to compare with.
    child: Kernel
    explain: bool


class Analysis(NamedTuple):
    task_key: str
    code: str | None
    template: str
    change: Change


def analyse(
    database: Database, arrivals: Sequence[Arrival], mapper: Mapper = map
) -> dict[str, Analysis]:
    """By the id of each arrival that has not been recorded yet."""
    new = []
    with database.read() as db:
        lookup = Lookup(db, arrivals)
        for arrival in arrivals:
            if not lookup.earlier(arrival):
                parent = lookup.rows.get(lookup.parent(arrival) or "")
                new.append((arrival, parent))
                lookup.add(arrival, arrival.report)
    views = [(a, p if p is None or isinstance(p, Report) else attempts.view(p)) for a, p in new]
    return analyse_against(database, views, mapper)


def analyse_against(
    database: Database, new: Sequence[tuple[Arrival, Report | None]], mapper: Mapper = map
) -> dict[str, Analysis]:
    """Takes each arrival with its parent."""
    read = list(mapper(_read, [_pair(arrival, parent) for arrival, parent in new]))
    known = []
    if techniques := {name for *_, change in read for name in change.techniques}:
        with database.read() as db:
            rows = db.among(motifs.STANDING, MotifRow.technique, techniques)
        known = [motifs.view(row) for row in rows if row.origin != "attempt"]
    analyses = {}
    for (arrival, parent), (code, numberless, change) in zip(new, read, strict=True):
        if parent and change.techniques:
            change = with_motifs(change, parent, arrival.report, known)
        if change.edited and arrival.credited:
            change = change.model_copy(update={"credited": arrival.credited})
        analyses[arrival.id] = Analysis(
            task_keys(arrival.report.task).key, code, numberless, change
        )
    return analyses


def _pair(arrival: Arrival, parent: Report | None) -> Pair:
    child = arrival.report
    if not (parent and parent.source and parent.language == child.language):
        return Pair(None, child.kernel, False)
    explain = not child.applied and arrival.stage_after(parent) == "refine"
    return Pair(parent.kernel, child.kernel, explain)


def _read(pair: Pair) -> tuple[str | None, str, Change]:
    parent, child, explain = pair
    # With neither source nor params, nothing says that two attempts ran the same kernel.
    known = child.source or child.params
    code = digest(child.language, fingerprint(child.source), child.params) if known else None
    return (
        code,
        template(child.source),
        read_change(parent, child, explain) if parent else NO_CHANGE,
    )
