"""Times a kernel and its baselines in turns, on new values each round, and checks every call."""

import math
import time
from dataclasses import dataclass
from itertools import cycle, permutations

import numpy as np

from memkernel.harness import machine
from memkernel.harness.checks.cases import GIVEN, Reference
from memkernel.harness.checks.contestant import Call, Contestant
from memkernel.harness.sandbox.wire import KernelError
from memkernel.harness.timing.statistics import Estimate

_BLOCK = 6  # rounds between looks: every order of three contestants once
_MAX_ROUNDS = 120
_SECONDS = 5
RIVALS = {"parent", "best"}
_SPOTS = 512
_CROWDED = 0.25
_TIMED = "new values in a timed call"


@dataclass(frozen=True)
class Timing:
    samples: dict[str, list[float]]
    faults: float
    busy_threads: float
    crowding: float  # how much other work on the cores slowed a typical call; 0 if slightly

    def median(self, role: str) -> float:
        return float(np.median(self.samples[role]))

    def estimates(self) -> dict[str, Estimate]:
        kernel = self.samples["kernel"]
        return {
            role: Estimate.of(samples, kernel).widened(1 + self.crowding)
            for role, samples in self.samples.items()
            if role != "kernel"
        }


def decisive(estimates: dict[str, Estimate]) -> dict[str, Estimate]:
    """The comparisons that decide. If there is a rival kernel, eager is only reported."""
    return {r: e for r, e in estimates.items() if r != "eager" or not RIVALS & estimates.keys()}


class Race:
    def __init__(self, reference: Reference, contestants: dict[str, Contestant]) -> None:
        self.reference, self.contestants = reference, contestants
        self.calls: dict[str, list[Call]] = {role: [] for role in contestants}
        self.random = np.random.default_rng()
        # Sweeping no more than the task moves, so that Python itself is not timed from memory.
        on_gpu = contestants["kernel"].on_gpu
        sweep = min(machine.last_level_cache(), reference.facts["task"]["bytes"])
        self.sweep = np.ones(0 if on_gpu else sweep // 8, np.uint64)

    def warm_up(self) -> None:
        given = self.reference.case(GIVEN)
        for contestant in self.contestants.values():
            if not contestant.built:
                contestant.build()
                if contestant.role == "kernel":  # a fresh process may autotune to another config
                    contestant.check(given)
            with contestant.blame(GIVEN):
                contestant.use(given)
                contestant.process.ask("warm")
                contestant.call()

    def run(self) -> Timing:
        self._round(tuple(self.contestants))
        for calls in self.calls.values():
            calls.clear()
        orders = list(permutations(self.contestants))
        self.random.shuffle(orders)
        start = time.monotonic()
        for count, order in enumerate(cycle(orders), 1):
            self._round(order)
            if count % _BLOCK == 0 and self._enough(count, time.monotonic() - start):
                break
        self._compare_clocks()
        return self._timing()

    def _enough(self, rounds: int, seconds: float) -> bool:
        estimates = decisive(self._timing().estimates())
        settled = all(e.settled(rounds, as_a_step=role in RIVALS) for role, e in estimates.items())
        allowed = 2 * _SECONDS if rounds == _BLOCK else _SECONDS
        return settled or rounds >= _MAX_ROUNDS or seconds > allowed

    def _round(self, order: tuple[str, ...]) -> None:
        inputs = self.reference.mix()
        given = self.reference.case(GIVEN)
        for role in order:
            with (contestant := self.contestants[role]).blame(_TIMED):
                contestant.process.ask("prefault", heap=self.reference.facts["heap"])
                contestant.put("inputs", inputs)
        self.sweep[::8].sum()
        for role in order:  # back to back, so that all meet the same noise
            with (contestant := self.contestants[role]).blame(_TIMED):
                self.calls[role].append(contestant.call())
                contestant.check_layouts(self.calls[role][-1].outputs, given)
        spots = [self._spots(math.prod(output.layout.shape)) for output in given.outputs]
        seen = {}
        for role, contestant in self.contestants.items():
            with contestant.blame(_TIMED):
                outputs = zip(self.calls[role][-1].outputs, spots, strict=True)
                seen[role] = [layout.sample(contestant.process, at) for layout, at in outputs]
        typical = self.reference.typical
        # A parent that is wrong at these sizes is no baseline.
        for role in seen.keys() & {"kernel", *RIVALS}:
            rows = zip(given.outputs, seen[role], seen["eager"], typical, strict=True)
            if not all(output.resembles(got, own, usual) for output, got, own, usual in rows):
                with (contestant := self.contestants[role]).blame(_TIMED):
                    contestant.judge(self.calls[role][-1].outputs, self.reference.solve_mix())

    def _spots(self, size: int) -> np.ndarray:
        if size <= _SPOTS:
            return np.arange(size)
        return np.append(self.random.integers(size, size=_SPOTS - 2), [0, size - 1])

    def _round_trip(self) -> float:
        """The most that waking a process and hearing back costs, as eager, which is honest, saw."""
        overheads = [call.judged_ms - call.own_ms for call in self.calls["eager"]]
        return float(np.quantile(overheads, 0.75)) + 0.05

    def _timing(self) -> Timing:
        # A kernel is charged any time that its own clock leaves out.
        allowed = self._round_trip()
        samples = {role: [call.own_ms for call in calls] for role, calls in self.calls.items()}
        calls = self.calls["kernel"]
        hidden = float(np.median([call.judged_ms - call.own_ms for call in calls])) - allowed
        samples["kernel"] = [own + max(hidden, 0) for own in samples["kernel"]]
        faults, busy = np.median([(call.faults, call.busy_threads) for call in calls], 0).tolist()
        crowding = float(np.quantile([call.queued for call in self.calls["eager"]], 0.6))
        crowded = crowding > _CROWDED and not self.contestants["kernel"].on_gpu
        return Timing(samples, faults, busy, crowding * crowded)

    def _compare_clocks(self) -> None:
        calls = self.calls["kernel"]
        own = float(np.median([call.own_ms for call in calls]))
        # The least, because a busy machine delays some answers, but not all.
        judged = min(call.judged_ms for call in calls) - self._round_trip()
        if judged > 2 * own + 0.5:
            reason = f"its clock says {own:.3g} ms, but each call took {judged:.3g} ms or more"
            raise KernelError("rejected", "clock", reason)
