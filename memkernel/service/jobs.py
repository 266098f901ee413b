"""The queue of jobs. A running one belongs to its worker for as long as its heartbeat is fresh."""

from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import func
from sqlmodel import col, select

from memkernel.errors import ConflictError, InputError, NotFoundError
from memkernel.identity.ids import digest, new_id
from memkernel.records.service import Job, Status, Work
from memkernel.store.database import Database
from memkernel.store.tables import JobRow, Json
from memkernel.store.transaction import Transaction

STALE = timedelta(seconds=8)
MOST_QUEUED, _MOST_STARTS = 1000, 3


def _view(row: JobRow) -> Job:
    fields = {n: getattr(row, n) for n in ("id", "kind", "status", "created", "reporter", "result")}
    return Job(**fields, progress=row.progress.get("doing", ""), error=row.progress.get("error"))


def _get(db: Transaction, id: str, *, lock: bool = False) -> JobRow:
    query = select(JobRow).filter_by(id=id)
    if not (rows := list[JobRow](db.rows(query.with_for_update() if lock else query))):
        raise NotFoundError(f"No job has the id {id!r}.")
    return rows[0]


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def submit(self, work: Work, reporter: str) -> Job:
        id = f"j-{digest(reporter, work.key)[:12]}" if work.key else new_id("j")
        request = work.model_dump(mode="json")
        with self._database.write() as db:
            if row := db.get(JobRow, id):
                if row.request != request:
                    raise ConflictError(f"The key {work.key!r} already names the job {id}.", "key")
                return _view(row)
            if self._counts(db).get("queued", 0) >= MOST_QUEUED:
                raise InputError(f"The limit of {MOST_QUEUED:,} waiting jobs is reached.")
            given = {"id": id, "reporter": reporter, "kind": work.kind, "request": request}
            db.insert(JobRow, [given | {"status": "queued", "progress": {}}])
            return _view(_get(db, id))

    def job(self, id: str) -> Job:
        with self._database.read() as db:
            return _view(_get(db, id))

    def work(self, id: str) -> Work:
        with self._database.read() as db:
            return TypeAdapter(Work).validate_python(_get(db, id).request)

    def jobs(self, limit: int, offset: int) -> list[Job]:
        query = select(JobRow).order_by(col(JobRow.created).desc()).limit(limit).offset(offset)
        with self._database.read() as db:
            return list(map(_view, db.rows(query)))

    def counts(self) -> dict[str, int]:
        with self._database.read() as db:
            return self._counts(db)

    def _counts(self, db: Transaction) -> dict[str, int]:
        return dict(db.rows(select(JobRow.status, func.count()).group_by(JobRow.status)))

    def _now(self, db: Transaction) -> datetime:
        """Replicas' own clocks may be further apart than a heartbeat lasts."""
        if self._database.shared:
            now: datetime = db.value(select(func.now()))
            return now
        return datetime.now(UTC)

    def cancel(self, id: str) -> Job:
        """What it has recorded stays."""
        with self._database.write_aside() as db:
            if not _view(_get(db, id, lock=True)).ended:
                db.update(JobRow, id, status="cancelled")
            return _view(_get(db, id))

    def claim(self, worker: str) -> str | None:
        """The oldest job that waits, or whose worker has died."""
        with self._database.read() as db:
            now, status = self._now(db), col(JobRow.status)
            dead = (status == "running") & (col(JobRow.heartbeat) < now - STALE)
            free = select(JobRow).where((status == "queued") | dead)
            oldest = free.order_by(col(JobRow.created)).limit(1)
            if not db.rows(oldest):
                return None
        with self._database.write_aside() as db:
            if not (rows := list[JobRow](db.rows(oldest.with_for_update(skip_locked=True)))):
                return None
            [row] = rows
            deaths = row.progress.get("deaths", 0) + (row.status == "running")
            progress, given_up = row.progress | {"deaths": deaths}, deaths >= _MOST_STARTS
            if given_up:
                cause = f"its server died or lost the database {deaths} times while it ran"
                progress["error"] = cause
            state = {"status": "failed" if given_up else "running", "progress": progress}
            db.update(JobRow, row.id, worker=worker, heartbeat=now, **state)
            return None if given_up else row.id

    def report(
        self,
        id: str,
        worker: str,
        status: Status = "running",
        result: Json | None = None,
        **progress: Any,
    ) -> bool:
        """Also a heartbeat. False if the job has ended, or is no longer this worker's."""
        with self._database.write_aside() as db:
            row = _get(db, id, lock=True)
            if (row.status, row.worker) != ("running", worker):
                return False
            state = {"status": status, "result": result, "progress": row.progress | progress}
            db.update(JobRow, id, heartbeat=self._now(db), **state)
            return True
