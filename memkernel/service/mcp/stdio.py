"""MCP for one agent on this machine. Its kernels are measured here or on Ray, not by a service."""

from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

from memkernel.connect import MemoryLike
from memkernel.errors import NotFoundError
from memkernel.identity.ids import new_id
from memkernel.records.service import Job, Role, Work
from memkernel.service.mcp.tools import build_server
from memkernel.service.work import outcome


class _Local:
    def __init__(self, memory: MemoryLike, pool: ThreadPoolExecutor, ray: str | None) -> None:
        self.memory, self._pool, self._ray = memory, pool, ray
        self._jobs: dict[str, tuple[Job, Future[dict[str, Any]]]] = {}

    def require(self, role: Role, what: str = "") -> None:
        """Whoever started this process may do all that it can."""

    def submit(self, work: Work) -> Job:
        now, id = datetime.now(UTC), new_id("j")
        job = Job(id=id, kind=work.kind, status="running", created=now, reporter="local")
        future = self._pool.submit(outcome, self.memory, id, work, lambda _: None, self._ray)
        self._jobs[id] = job, future
        return job

    def job(self, id: str) -> Job:
        if id not in self._jobs:
            raise NotFoundError(f"No job has the id {id!r}.")
        job, future = self._jobs[id]
        return job.model_copy(update=future.result()) if future.done() else job


def serve(memory: MemoryLike, ray: str | None = None) -> None:
    with ThreadPoolExecutor(1) as pool:  # One at a time, or their timings would disturb each other.
        local = _Local(memory, pool, ray)
        try:
            build_server(lambda _: local, reads_files=True).run("stdio")
        finally:
            pool.shutdown(cancel_futures=True)
