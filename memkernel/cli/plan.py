"""Runs a plan on a problem file, at a terminal."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memkernel.agent import plan
from memkernel.agent.search import Search
from memkernel.cli.options import read_problem
from memkernel.cli.progress import Progress
from memkernel.files import check_writable
from memkernel.harness.session import Harness
from memkernel.protocol import MemoryLike


@dataclass(frozen=True)
class Runner:
    plan: plan.Plan
    setting: dict[str, Any]  # for the harness
    quiet: bool

    def run(self, memory: MemoryLike, problem: Path, sizes: dict[str, Any], output: Path) -> Search:
        check_writable(output)
        with (
            Harness(**read_problem(problem), **self.setting, sizes=sizes) as harness,
            Progress(harness, None if self.plan.dry else output, self.quiet) as progress,
        ):
            search = self.plan.run(harness, memory, progress)
            progress.finish(search)
        return search


def summary(search: Search, output: Path) -> dict[str, Any]:
    return plan.summary(search) | {"output": str(output) if search.best else None}
