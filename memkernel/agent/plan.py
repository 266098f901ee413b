"""Puts a run together: its generator, its budget and its journal."""

import random
from dataclasses import asdict, dataclass
from typing import Any

from memkernel.agent import loop
from memkernel.agent.budget import Budget
from memkernel.agent.caller import Caller
from memkernel.agent.journal import Journal
from memkernel.agent.moves import Moves
from memkernel.agent.rewriter import Rewriter
from memkernel.agent.search import Generator, Search
from memkernel.agent.writer import Writer
from memkernel.harness.session import Harness
from memkernel.protocol import MemoryLike
from memkernel.records import Kernel
from memkernel.settings import Settings


@dataclass(frozen=True)
class Plan:
    budget: Budget
    caller: Caller | None = None
    start: Kernel | None = None
    seed: int | None = None  # set when memory is not to be used
    resume: bool = False
    job: str | None = None  # names the run, and keeps its journal apart from others

    @property
    def dry(self) -> bool:
        return bool(self.caller and self.caller.dry)

    def run(self, harness: Harness, memory: MemoryLike, observer: loop.Observer) -> Search:
        moves = Moves(memory, None if self.seed is None else random.Random(self.seed))
        how = self.caller and self.caller.llm.model, self.start, self.seed, self.job
        journal = Journal(Settings().home, harness, *how, keep=not self.dry)
        generator: Generator = (
            Writer(harness, moves, self.caller, journal, self.start)
            if self.caller
            else Rewriter(harness, moves, self.start)
        )
        search = journal.begin(memory, self.resume, self.job)

        def waited(seconds: float) -> None:
            search.discount(seconds)
            journal.save(search, journal.pending)  # Ctrl-C does not unwind a suite's threads.

        harness.waited = waited
        observer.began(search)
        try:
            return loop.optimize(harness, memory, generator, self.budget, observer, search)
        finally:
            journal.save(search, journal.pending)


def summary(search: Search) -> dict[str, Any]:
    return {
        "best": search.best,
        "run": search.run,
        "stopped": search.stopped,
        "cost": asdict(search.cost),
        "revised": search.revised,
    }
