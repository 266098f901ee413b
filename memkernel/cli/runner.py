"""Runs a plan on a problem file, at a terminal."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memkernel.agent import plan
from memkernel.agent.run import Run
from memkernel.cli.options import read_problem
from memkernel.cli.progress import Progress
from memkernel.connect import MemoryLike
from memkernel.files import check_writable
from memkernel.harness.site import Site


@dataclass(frozen=True)
class Runner:
    plan: plan.Plan
    site: Site
    setting: dict[str, Any]  # for the harness
    quiet: bool
    beside_others: bool = False  # whether other problems run, and print, at the same time

    def run(self, memory: MemoryLike, problem: Path, sizes: dict[str, Any], output: Path) -> Run:
        check_writable(output)
        with (
            self.site.harness(**read_problem(problem), **self.setting, sizes=sizes) as harness,
            Progress(
                harness, None if self.plan.dry else output, self.quiet, self.beside_others
            ) as progress,
        ):
            run = self.plan.run(harness, memory, progress)
            progress.finish(run)
        return run


def summary(run: Run, output: Path) -> dict[str, Any]:
    return plan.summary(run) | {"output": str(output) if run.best else None}
