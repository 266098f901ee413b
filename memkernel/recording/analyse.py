"""Step one of recording: reads the sources. It takes no lock and writes nothing."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from memkernel.code.tags import kernel_tags
from memkernel.identity.code import fingerprint, template
from memkernel.identity.ids import digest
from memkernel.identity.tasks import read_problems
from memkernel.knowledge import motifs
from memkernel.knowledge.changes import read_change, with_motifs
from memkernel.knowledge.situation import Situation
from memkernel.recording.arrivals import Arrival, Lookup
from memkernel.records import Change, Kernel, Report
from memkernel.store import attempts
from memkernel.store.database import Database
from memkernel.store.tables import MotifRow

NO_CHANGE = Change()


class Job(NamedTuple):
    kernel: Kernel
    parent: Kernel | None  # None if there is nothing to compare it with.
    explain: bool


class Analysis(NamedTuple):
    code: str | None
    template: str
    tags: list[str]
    change: Change
    parent_tags: frozenset[str] = frozenset()  # Only where the change adds a technique.


# Like `map`. The service passes one that shares a large batch among other processes.
Mapper = Callable[[Callable[[Job], Analysis], Sequence[Job]], Iterable[Analysis]]


def analyse(
    database: Database, arrivals: Sequence[Arrival], mapper: Mapper = map
) -> dict[str, Analysis]:
    """By the id of each arrival. Those that have been recorded already may be left out."""
    if not any(arrival.report.source for arrival in arrivals):
        return analyse_against(database, [(arrival, None) for arrival in arrivals])
    new = []
    with database.read() as db:
        lookup = Lookup(db, arrivals)
        for arrival in arrivals:
            if not lookup.earlier(arrival):
                new.append((arrival, lookup.rows.get(lookup.parent(arrival) or "")))
                lookup.add(arrival, arrival.report)
    views = [(a, p if p is None or isinstance(p, Report) else attempts.view(p)) for a, p in new]
    return analyse_against(database, views, mapper)


def analyse_against(
    database: Database, new: Sequence[tuple[Arrival, Report | None]], mapper: Mapper = map
) -> dict[str, Analysis]:
    """Takes each arrival with its parent."""
    read_problems(one.task for arrival, parent in new for one in (arrival.report, parent) if one)
    found = list(mapper(_read, [_job(arrival, parent) for arrival, parent in new]))
    known = []
    if techniques := {name for one in found for name in one.change.techniques}:
        with database.read() as db:
            rows = db.among(motifs.STANDING, MotifRow.technique, techniques)
        known = [motifs.view(row) for row in rows if row.origin != "attempt"]
    analyses = {}
    for (arrival, parent), analysis in zip(new, found, strict=True):
        change = analysis.change
        if parent and change.techniques:
            situation = Situation.before(arrival.report, parent, analysis.parent_tags)
            change = with_motifs(change, parent.kernel, situation, known)
        if change.edited and arrival.credited:
            change = change.model_copy(update={"credited": arrival.credited})
        analyses[arrival.id] = analysis._replace(change=change)
    return analyses


def _job(arrival: Arrival, parent: Report | None) -> Job:
    child = arrival.report
    alike = parent and parent.language == child.language and parent.source != child.source
    if not (alike and parent and parent.source and child.source):
        return Job(child.kernel, None, False)
    explain = not child.applied and arrival.stage_after(parent) == "refine"
    return Job(child.kernel, parent.kernel, explain)


def _read(job: Job) -> Analysis:
    kernel, parent, explain = job
    source, language = kernel.source, kernel.language
    # With neither source nor params, nothing says that two attempts ran the same kernel.
    code = digest(language, fingerprint(source), kernel.params) if source or kernel.params else None
    tags = sorted(kernel_tags(source, language)) if source else []
    change = read_change(parent, kernel, explain) if parent else NO_CHANGE
    before = kernel_tags(parent.source, language) if parent and change.techniques else frozenset()
    return Analysis(code, template(source), tags, change, before)
