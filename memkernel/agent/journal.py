"""What a killed run needs, beyond its attempts, to go on without paying twice."""

import hashlib
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from memkernel.agent.search import Search
from memkernel.files import write_text
from memkernel.harness.session import Harness
from memkernel.protocol import MemoryLike
from memkernel.records import Generation, Q, Record


class Pending(Record):
    """A reply that is paid for, and not yet an attempt."""

    number: int  # how many attempts came before it
    generation: Generation
    parent: str | None = None
    suggestion: str | None = None
    shown: dict[str, Q] = {}  # noqa: RUF012 - pydantic copies it


class _Page(Record):
    run: str
    seconds: float = 0
    pending: Pending | None = None
    forecasts: dict[str, Q] = {}  # noqa: RUF012
    reflections: tuple[Generation, ...] = ()
    revised: tuple[str, ...] = ()


class Journal:
    """One small file for each task and way of running it, which its latest run owns."""

    def __init__(self, home: Path, harness: Harness, *how: object, keep: bool = True) -> None:
        self.harness, self.keep = harness, keep
        identity = repr((harness.task.model_dump_json(), harness.hardware, harness.language, how))
        self.path = home / "runs" / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.json"
        self.pending: Pending | None = None

    def begin(self, memory: MemoryLike, resume: bool, run: str | None = None) -> Search:
        """A named `run` goes on from its attempts even where another machine has its journal."""
        search = Search(self.harness.task, self.harness.hardware, self.harness.language)
        page = _Page(run=run or search.run)
        if resume:
            with suppress(FileNotFoundError, ValidationError):
                page = _Page.model_validate_json(self.path.read_bytes())
            search.started -= page.seconds
            search.reflections, search.revised = list(page.reflections), list(page.revised)
            for attempt in reversed(memory.attempts(run=page.run, limit=100_000)):
                search.add(attempt, page.forecasts.get(attempt.id))
        search.run, self.pending = page.run, page.pending
        self.save(search, self.pending)
        return search

    def save(self, search: Search, pending: Pending | None = None) -> None:
        self.pending = pending
        page = _Page(
            run=search.run,
            seconds=search.seconds,
            pending=pending,
            forecasts=search.forecasts,
            reflections=tuple(search.reflections),
            revised=tuple(search.revised),
        )
        if self.keep:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_text(self.path, page.model_dump_json())
