"""Appends attempts to the log in a few statements, however many there are."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy.orm import class_mapper
from sqlmodel import Session

from memkernel.errors import ConflictError, NotFoundError
from memkernel.knowledge import attempts
from memkernel.knowledge.database import among, find, insert_all, rows_among, tick
from memkernel.knowledge.hardware import read_hardware
from memkernel.knowledge.tables import (
    AttemptRow,
    Json,
    KernelRow,
    MotifRow,
    SuggestionRow,
    TaskRow,
    digest,
    new_id,
)
from memkernel.records import Attempt, Report, Stage, Trust

_BODY = set(Report.model_fields) - {"task", "source", "params"}


class Arrival(NamedTuple):
    """A report, with what its own memory decided if it has been exported from one."""

    report: Report
    reporter: str
    trust: Trust
    id: str | None = None
    created: datetime | None = None
    stage: Stage | None = None
    comparable: bool = True


class Batch:
    """Stores the arrivals in order, so a parent may be in the same batch as its child."""

    def __init__(self, session: Session, arrivals: Sequence[Arrival]) -> None:
        self._session = session
        self._views: dict[str, Attempt] = {}
        self._kernels: dict[str, Json] = {}
        tasks = {id(arrival.report.task): arrival.report.task for arrival in arrivals}
        self._tasks = {key: attempts.task_id(task) for key, task in tasks.items()}
        self._keyed: dict[tuple[str, str | None], Json] = {}
        self._rows: dict[str, Json] = {}
        self._stored: set[str] = set()
        self._prefetch(arrivals)
        self.ids = [self._earlier(arrival) or self._append(arrival) for arrival in arrivals]
        for (stored,) in rows_among(session, KernelRow.id, KernelRow.id, self._kernels):
            del self._kernels[stored]
        session.flush()
        insert_all(session, KernelRow, list(self._kernels.values()))
        insert_all(session, AttemptRow, list(self._rows.values()))
        self.new = [_as_row(columns) for columns in self._rows.values()]

    def view(self, id: str) -> Attempt:
        if id not in self._views:
            self._views[id] = attempts.view(self._session, find(self._session, AttemptRow, id))
        return self._views[id]

    def _prefetch(self, arrivals: Sequence[Arrival]) -> None:
        session = self._session
        keys: dict[str, set[str | None]] = defaultdict(set)
        for arrival in arrivals:
            keys[arrival.reporter] |= {arrival.report.key, arrival.report.parent_key}
        rows = []
        for reporter, names in keys.items():
            rows += among(session, AttemptRow, AttemptRow.key, names, reporter=reporter)
        for row in rows:
            self._keyed[row.reporter, row.key] = vars(row)
        # A log that a teammate has ingested is known, whoever brings it again.
        claims = {
            _claim_id(key): (arrival.reporter, key)
            for arrival in arrivals
            for key in (arrival.report.key, arrival.report.parent_key)
            if key and arrival.trust == "claimed" and not arrival.id
        }
        for row in among(session, AttemptRow, AttemptRow.id, claims):
            self._keyed[claims[row.id]] = vars(row)
        reports = [arrival.report for arrival in arrivals]
        rows += among(session, AttemptRow, AttemptRow.id, (r.parent for r in reports))
        parents = {name for r in reports for name in (r.parent, r.parent_key) if name}
        kernels = (row.kernel for row in rows if row.id in parents or row.key in parents)
        among(session, KernelRow, KernelRow.id, kernels)
        tasks = [*self._tasks.values(), *(row.task for row in rows)]
        self._known_tasks = {task.id for task in among(session, TaskRow, TaskRow.id, tasks)}
        among(session, MotifRow, MotifRow.id, (id for r in reports for id in r.applied))
        among(session, SuggestionRow, SuggestionRow.id, (r.suggestion for r in reports))
        ids = (arrival.id for arrival in arrivals)
        self._stored.update(among(session, AttemptRow.id, AttemptRow.id, ids))

    def _earlier(self, arrival: Arrival) -> str | None:
        """The id under which it has been recorded already."""
        if arrival.id:
            return arrival.id if arrival.id in self._stored or arrival.id in self._rows else None
        if not (old := self._keyed.get((arrival.reporter, arrival.report.key))):
            return None
        # A claim's key is a digest of what its file says, so it cannot name something else.
        if arrival.trust != "claimed":
            columns = self._content(self._with_full_ids(arrival))
            if any(old[name] != value for name, value in columns.items()):
                raise ConflictError(
                    f"The key {arrival.report.key!r} already names another attempt, {old['id']}. "
                    "Give each attempt its own key, and change nothing in a retry.",
                    "key",
                )
        return str(old["id"])

    def _append(self, arrival: Arrival) -> str:
        report, reporter = self._with_full_ids(arrival), arrival.reporter
        parent = self.view(report.parent) if report.parent else None
        content = self._content(report)
        attempt = Attempt(
            **content["report"] | {"stage": arrival.stage or report.stage or _stage(parent)},
            task=report.task,
            source=report.source,
            params=report.params,
            id=arrival.id or _new_id(arrival),
            created=arrival.created or datetime.now(UTC),
            reporter=reporter,
            trust=arrival.trust,
        )
        attempt = attempts.compared(attempt, parent if arrival.comparable else None)
        # Two memories may each have given one key to an attempt of their own.
        key = None if (reporter, report.key) in self._keyed else report.key
        row = {
            "id": attempt.id,
            "seq": tick(self._session),
            "created": attempt.created,
            "reporter": reporter,
            "key": key,
            "run": report.run,
            "parent": report.parent,
            "suggestion": report.suggestion,
            "language": report.language,
            "stage": attempt.stage,
            "device": read_hardware(report.hardware).device,
            "reported_trust": arrival.trust,
            "comparable": arrival.comparable,
            "standing": attempts.first_standing(attempt),
            **content,
            **attempts.derived_columns(attempt),
        }
        self._rows[attempt.id], self._views[attempt.id] = row, attempt
        if key:
            self._keyed[reporter, key] = row
        return attempt.id

    def _with_full_ids(self, arrival: Arrival) -> Report:
        report, parent = arrival.report, arrival.report.parent
        if report.parent_key and not parent:
            if not (keyed := self._keyed.get((arrival.reporter, report.parent_key))):
                raise NotFoundError(f"No attempt has the key {report.parent_key!r}.", "parent_key")
            parent = keyed["id"]
        if not (parent or report.suggestion or report.applied):
            return report
        session, shown = self._session, report.suggestion
        if parent and parent not in self._views:
            parent = find(session, AttemptRow, parent, "parent").id
        applied = (find(session, MotifRow, id, "applied").id for id in report.applied)
        return report.model_copy(
            update={
                "parent": parent,
                "suggestion": shown and find(session, SuggestionRow, shown, "suggestion").id,
                "applied": tuple(dict.fromkeys(applied)),
            }
        )

    def _content(self, report: Report) -> Json:
        """The columns in which a retry must agree."""
        task = self._tasks[id(report.task)]
        if task not in self._known_tasks:
            self._known_tasks.add(attempts.store_task(self._session, report.task)[0])
        kernel = {"language": report.language, "source": report.source, "params": report.params}
        kernel_id = attempts.kernel_id(report.language, report.source, report.params)
        self._kernels.setdefault(kernel_id, kernel | {"id": kernel_id})
        body = report.model_dump(mode="json", include=_BODY, exclude_defaults=True)
        return {"task": task, "kernel": kernel_id, "report": body}


def _as_row(columns: Json) -> AttemptRow:
    """As SQLAlchemy loads one, to read: the constructor takes longer than the insert."""
    row = class_mapper(AttemptRow).class_manager.new_instance()
    vars(row).update(columns)
    return row


def _stage(parent: Attempt | None) -> Stage:
    if parent is None:
        return "draft"
    return "repair" if attempts.failed(parent.verdict) else "refine"


def _new_id(arrival: Arrival) -> str:
    if arrival.trust == "claimed" and arrival.report.key:
        return _claim_id(arrival.report.key)
    return new_id("a")


def _claim_id(key: str) -> str:
    """So that two memories that read the same log can be merged without doubling it."""
    return f"a-{digest(key)[:12]}"
