"""Puts a run together from the options of `optimize`."""

import random
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from memkernel.agent import loop
from memkernel.agent.budget import Budget
from memkernel.agent.caller import Caller
from memkernel.agent.journal import Journal
from memkernel.agent.moves import Moves
from memkernel.agent.rewriter import Rewriter
from memkernel.agent.search import Generator, Search
from memkernel.agent.writer import Writer
from memkernel.cli.options import read_problem
from memkernel.cli.progress import Progress
from memkernel.files import check_writable
from memkernel.harness.session import Harness
from memkernel.protocol import MemoryLike
from memkernel.records import Kernel
from memkernel.settings import Settings


@dataclass(frozen=True)
class Plan:
    setting: dict[str, Any]  # for the harness
    budget: Budget
    caller: Caller | None
    start: Kernel | None
    seed: int | None  # set when memory is not to be used
    resume: bool
    quiet: bool

    def run(self, memory: MemoryLike, problem: Path, sizes: dict[str, Any], output: Path) -> Search:
        dry = bool(self.caller and self.caller.dry)
        check_writable(output)
        moves = Moves(memory, None if self.seed is None else random.Random(self.seed))
        with Harness(**read_problem(problem), **self.setting, sizes=sizes) as harness:
            model = self.caller and self.caller.llm.model
            journal = Journal(Settings().home, harness, model, self.start, self.seed, keep=not dry)
            generator: Generator = (
                Writer(harness, moves, self.caller, journal, self.start)
                if self.caller
                else Rewriter(harness, moves, self.start)
            )
            search = journal.begin(memory, self.resume)
            with Progress(harness, None if dry else output, self.quiet) as progress:
                progress.resume(search)
                try:
                    loop.optimize(harness, memory, generator, self.budget, progress, search)
                finally:
                    journal.save(search, journal.pending)
                progress.finish(search)
        return search


def summary(search: Search, output: Path) -> dict[str, Any]:
    return {
        "best": search.best,
        "output": str(output) if search.best else None,
        "run": search.run,
        "stopped": search.stopped,
        "cost": asdict(search.cost),
        "revised": search.revised,
    }
