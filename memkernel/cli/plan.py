"""Runs a plan on a problem file, at a terminal."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memkernel.agent import plan
from memkernel.agent.search import Search
from memkernel.cli.options import read_problem
from memkernel.cli.progress import Progress
from memkernel.files import check_writable
from memkernel.harness.site import Site
from memkernel.protocol import MemoryLike


@dataclass(frozen=True)
class Runner:
    plan: plan.Plan
    site: Site
    setting: dict[str, Any]  # for the harness
    quiet: bool
    beside_others: bool = False  # whether other problems run, and print, at the same time

    def run(self, memory: MemoryLike, problem: Path, sizes: dict[str, Any], output: Path) -> Search:
        check_writable(output)
        with (
            self.site.harness(**read_problem(problem), **self.setting, sizes=sizes) as harness,
            Progress(
                harness, None if self.plan.dry else output, self.quiet, self.beside_others
            ) as progress,
        ):
            search = self.plan.run(harness, memory, progress)
            progress.finish(search)
        return search


def summary(search: Search, output: Path) -> dict[str, Any]:
    return plan.summary(search) | {"output": str(output) if search.best else None}
