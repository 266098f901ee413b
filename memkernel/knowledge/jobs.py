"""The queue of jobs. A running one belongs to its worker for as long as its heartbeat is fresh."""

from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import func
from sqlmodel import Session, col, select

from memkernel.errors import ConflictError, InputError, NotFoundError
from memkernel.knowledge.database import Database
from memkernel.knowledge.tables import JobRow, Json, digest, new_id
from memkernel.messages import Job, Status, Work

STALE = timedelta(seconds=8)
MOST_QUEUED, _MOST_STARTS = 1000, 3


def _view(row: JobRow) -> Job:
    fields = row.model_dump(include={"id", "kind", "status", "created", "reporter", "result"})
    return Job(**fields, progress=row.progress.get("doing", ""), error=row.progress.get("error"))


def _get(session: Session, id: str, *, lock: bool = False) -> JobRow:
    if not (row := session.get(JobRow, id, with_for_update=lock or None)):
        raise NotFoundError(f"No job has the id {id!r}.")
    return row


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def submit(self, work: Work, reporter: str) -> Job:
        id = f"j-{digest(reporter, work.key)[:12]}" if work.key else new_id("j")
        request = work.model_dump(mode="json")
        with self._database.write() as session:
            if row := session.get(JobRow, id):
                if row.request != request:
                    raise ConflictError(f"The key {work.key!r} already names the job {id}.", "key")
                return _view(row)
            if self._counts(session).get("queued", 0) >= MOST_QUEUED:
                raise InputError(f"The limit of {MOST_QUEUED:,} waiting jobs is reached.")
            fields: Json = {
                "kind": work.kind,
                "status": "queued",
                "request": request,
                "progress": {},
            }
            session.add(row := JobRow(id=id, reporter=reporter, **fields))
            return _view(row)

    def job(self, id: str) -> Job:
        with self._database.read() as session:
            return _view(_get(session, id))

    def work(self, id: str) -> Work:
        with self._database.read() as session:
            return TypeAdapter(Work).validate_python(_get(session, id).request)

    def jobs(self, limit: int, offset: int) -> list[Job]:
        query = select(JobRow).order_by(col(JobRow.created).desc()).limit(limit).offset(offset)
        with self._database.read() as session:
            return list(map(_view, session.exec(query)))

    def counts(self) -> dict[str, int]:
        with self._database.read() as session:
            return self._counts(session)

    def _counts(self, session: Session) -> dict[str, int]:
        return dict(session.exec(select(JobRow.status, func.count()).group_by(JobRow.status)).all())

    def _now(self, session: Session) -> datetime:
        """Replicas' own clocks may be further apart than a heartbeat lasts."""
        if self._database.shared:
            return session.exec(select(func.now())).one()
        return datetime.now(UTC)

    def cancel(self, id: str) -> Job:
        """What it has recorded stays."""
        with self._database.write_aside() as session:
            if not _view(row := _get(session, id, lock=True)).ended:
                row.status = "cancelled"
            return _view(row)

    def claim(self, worker: str) -> str | None:
        """The oldest job that waits, or whose worker has died."""
        with self._database.read() as session:
            now, status = self._now(session), col(JobRow.status)
            dead = (status == "running") & (col(JobRow.heartbeat) < now - STALE)
            free = select(JobRow).where((status == "queued") | dead)
            oldest = free.order_by(col(JobRow.created)).limit(1)
            if not session.exec(oldest).first():
                return None
        with self._database.write_aside() as session:
            if not (row := session.exec(oldest.with_for_update(skip_locked=True)).first()):
                return None
            deaths = row.progress.get("deaths", 0) + (row.status == "running")
            row.status, row.worker, row.heartbeat = "running", worker, now
            row.progress = row.progress | {"deaths": deaths}
            if deaths < _MOST_STARTS:
                return row.id
            row.status = "failed"
            error = f"its server died or lost the database {deaths} times while it ran"
            row.progress = row.progress | {"error": error}
            return None

    def report(
        self,
        id: str,
        worker: str,
        status: Status = "running",
        result: Json | None = None,
        **progress: Any,
    ) -> bool:
        """Also a heartbeat. False if the job has ended, or is no longer this worker's."""
        with self._database.write_aside() as session:
            row = _get(session, id, lock=True)
            if (row.status, row.worker) != ("running", worker):
                return False
            row.status, row.result, row.heartbeat = status, result, self._now(session)
            row.progress = row.progress | progress
            return True
