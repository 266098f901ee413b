"""A stand-in for the harness that has the real one measure each distinct kernel once.

A kernel is timed in turns with eager, which cancels the machine's drift. Two kernels are compared
by dividing their speedups over eager.
"""

import hashlib
import json
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from sizes import reduced

from memkernel.harness.evaluator import Evaluator
from memkernel.harness.machine import cpu_facts, cpu_name
from memkernel.harness.problem_file import Harness
from memkernel.harness.timing.statistics import Estimate
from memkernel.identity.code import fingerprint
from memkernel.records import Comparison, Kernel, Result, Task

LIMITS = (2**20, 2**26)  # elements and operations

identity = cache(fingerprint)


class Timings(ExitStack):
    """A file with a line of JSON for each answer of the harness, so that a run can be resumed."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._open: tuple[Problem, Harness] | None = None
        path.touch()
        self._known = dict(map(json.loads, path.read_text(encoding="utf-8").splitlines()))
        here = [cpu_name(), cpu_facts()]
        if (there := self.get("machine", lambda: here)) != here:
            raise SystemExit(f"{path} was measured on another CPU, {there}; name a new file")

    def get(self, about: object, measure: Callable[[], Any]) -> Any:
        key = hashlib.sha256(json.dumps(about).encode()).hexdigest()
        if key not in self._known:
            self._known[key] = measure()
            with self._path.open("a", encoding="utf-8") as file:
                print(json.dumps([key, self._known[key]]), file=file)
        return self._known[key]

    def harness(self, problem: "Problem") -> Harness:
        """Only one is open at a time, since each holds its problem's tensors."""
        if not self._open or self._open[0] is not problem:
            self.close()
            harness = Harness(problem.source, problem.name, sizes=problem.sizes)
            self._open = problem, self.enter_context(harness)
        return self._open[1]


class Problem(Evaluator):
    """Looks its timings up."""

    language, timed = "c", True

    def __init__(self, path: Path, timings: Timings) -> None:
        self.name, self.source, self._timings = path.stem, path.read_text(encoding="utf-8"), timings
        self.sizes = timings.get([self.source, LIMITS], lambda: reduced(self.source, *LIMITS))
        task, self.hardware, self._draft = timings.get([self.source, self.sizes], self._trace)
        self.task = Task(**task)
        # Not all that the file holds: what an earlier run tried must not change this one.
        self.tried: dict[str, Result] = {}

    def _trace(self) -> list[Any]:
        harness = self._timings.harness(self)
        task, draft = (each.model_dump(mode="json") for each in (harness.task, harness.draft()))
        return [task, harness.hardware, draft]

    def draft(self) -> Kernel:
        return Kernel(**self._draft)

    def result(self, kernel: Kernel) -> Result:
        if (id := identity(kernel.source)) not in self.tried:
            found = self._timings.get(
                [self.source, self.sizes, id],
                lambda: self._timings.harness(self).verify(kernel).model_dump(mode="json"),
            )
            self.tried[id] = Result(**found)
        return self.tried[id]

    def speed(self, kernel: Kernel) -> float:
        return self.result(kernel).speedup.eager or 0

    @property
    def best_known(self) -> float:
        return max(result.speedup.eager or 0 for result in self.tried.values())

    def verify(
        self, kernel: Kernel, parent: Kernel | None = None, best: Kernel | None = None, **_: bool
    ) -> Result:
        result = self.result(kernel)
        if not (result.measurement and result.latency_ms):
            return result
        against, speedup = dict(result.measurement.against), result.speedup
        for role, rival in (("parent", parent), ("best", best)):
            if rival:
                step = compare(result, self.result(rival))
                baseline_ms = result.latency_ms * step.speedup
                against[role] = Comparison(
                    **asdict(step), outcome=step.outcome, baseline_ms=baseline_ms
                )
        if parent:
            speedup = speedup.model_copy(update={"parent": against["parent"].speedup})
        measurement = result.measurement.model_copy(update={"against": against})
        return result.model_copy(update={"measurement": measurement, "speedup": speedup})


def compare(result: Result, rival: Result) -> Estimate:
    """The two were timed apart, so their errors add in quadrature."""
    own, other = (r.measurement.against["eager"] for r in (result, rival))
    speedup = own.speedup / other.speedup
    reach = math.exp(math.hypot(*(math.log(c.high / c.low) / 2 for c in (own, other))))
    return Estimate(speedup, speedup / reach, speedup * reach)
