"""Times a kernel and its baselines in turns, on new values each round, and checks every call."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import cycle, permutations
from typing import TypeVar

import numpy as np

from memkernel.harness import machine
from memkernel.harness.checks.cases import GIVEN, Reference
from memkernel.harness.checks.contestant import Call, Contestant
from memkernel.harness.checks.tensors import Array
from memkernel.harness.sandbox.wire import KernelError
from memkernel.harness.timing.statistics import Estimate

T = TypeVar("T")
_BLOCK = 6  # rounds between looks: every order of three contestants once
_MAX_ROUNDS = 120
_SECONDS = 5
RIVALS = {"parent", "best"}
_SPOTS = 512
_CROWDED, _DISTURBED = 0.25, 0.04
_TIMED = "new values in a timed call"


Samples = dict[str, list[float]]
Estimates = dict[tuple[str, str], Estimate]  # by baseline and clock


@dataclass(frozen=True)
class Timing:
    clocks: dict[str, Samples]  # `wall`, after `device` on a GPU
    faults: float
    busy_threads: float
    crowding: float  # how much other work on the cores slowed a typical call; 0 if slightly

    @property
    def samples(self) -> Samples:
        return next(iter(self.clocks.values()))

    def median(self, role: str, clock: str | None = None) -> float:
        return float(np.median((self.clocks[clock] if clock else self.samples)[role]))

    def estimates(self) -> Estimates:
        return {
            (role, clock): Estimate.of(times, samples["kernel"]).widened(1 + self.crowding)
            for clock, samples in self.clocks.items()
            for role, times in samples.items()
            if role != "kernel"
        }


def crowding(waits: list[float]) -> float:
    """From each call's wait for a core. One busy process may delay under half of the calls, and
    by chance more of one side's, so their mean counts where the typical call does not show it."""
    typical, mean = np.quantile(waits, 0.6), np.minimum(waits, _CROWDED).mean()
    return float(typical if typical > _CROWDED else mean * (mean > _DISTURBED))


def decisive(estimates: Estimates) -> Estimates:
    """The comparisons that decide. If there is a rival kernel, eager is only reported."""
    rival = any(role in RIVALS for role, _ in estimates)
    return {key: e for key, e in estimates.items() if key[0] != "eager" or not rival}


def deciding_clock(estimates: Estimates, role: str) -> str:
    """A loss on either clock is a loss, so that no gain is claimed that a caller would not see.
    Of two losses the larger counts, or a kernel would look better for losing on the device too."""
    found = {clock: estimate for (other, clock), estimate in estimates.items() if other == role}
    if lost := [clock for clock in found if found[clock].outcome == "slower"]:
        return min(lost, key=lambda clock: found[clock].speedup)
    return min(found, key=lambda clock: found[clock].outcome != "faster")


class Race:
    def __init__(self, reference: Reference, contestants: dict[str, Contestant]) -> None:
        self.reference, self.contestants = reference, contestants
        on_gpu = contestants["kernel"].on_gpu
        clocks = ("device", "wall") if on_gpu else ("wall",)
        self.calls: dict[str, dict[str, list[Call]]] = {
            clock: {role: [] for role in contestants} for clock in clocks
        }
        self.random = np.random.default_rng()
        # Sweeping no more than the task moves, so that Python itself is not timed from memory.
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
                contestant.release()

    def run(self) -> Timing:
        self._round(tuple(self.contestants), "wall")
        for calls in self.calls["wall"].values():
            calls.clear()
        orders = list(permutations(self.contestants))
        self.random.shuffle(orders)
        start = time.monotonic()
        for count, order in enumerate(cycle(orders), 1):
            for clock in self.calls:
                self._round(order, clock)
            if count % _BLOCK == 0 and self._enough(count, time.monotonic() - start):
                break
        self._compare_clocks()
        return self._timing()

    def _enough(self, rounds: int, seconds: float) -> bool:
        estimates = decisive(self._timing().estimates()).items()
        settled = all(e.settled(rounds, as_a_step=role in RIVALS) for (role, _), e in estimates)
        allowed = 2 * _SECONDS if rounds == _BLOCK else _SECONDS
        return settled or rounds >= _MAX_ROUNDS or seconds > allowed

    def _each(self, roles: Iterable[str], step: Callable[[Contestant], T]) -> dict[str, T]:
        results = {}
        for role in roles:
            with (contestant := self.contestants[role]).blame(_TIMED):
                results[role] = step(contestant)
        return results

    def _round(self, order: tuple[str, ...], clock: str) -> None:
        reference, calls = self.reference, self.calls[clock]
        inputs, given = reference.mix(), reference.case(GIVEN)
        spots = [self._spots(math.prod(output.layout.shape)) for output in given.outputs]

        def prepare(contestant: Contestant) -> None:
            contestant.put("inputs", inputs)
            contestant.process.ask("prefault", heap=reference.facts["heap"])

        def sample(contestant: Contestant) -> list[Array]:
            outputs = calls[contestant.role][-1].outputs
            contestant.check_layouts(outputs, given)
            seen = contestant.sample(outputs, spots)
            contestant.release()
            return seen

        def judge(contestant: Contestant) -> None:
            case = reference.solve_mix()
            if not reference.tight:
                contestant.judge(calls[contestant.role][-1].outputs, case)
                return
            contestant.check(case)  # Of the timed call's outputs, only the samples are left.
            rows = zip(case.outputs, seen[contestant.role], spots, reference.typical, strict=True)
            if not all(output.admits(got, at, usual) for output, got, at, usual in rows):
                reason = "its output was wrong, though right when the call was repeated"
                raise KernelError("incorrect", "worst element", reason)

        seen: dict[str, list[Array]] = {}
        # Back to back where they all fit, so that all meet the same noise.
        for group in [(role,) for role in order] if reference.tight else [order]:
            self._each(group, prepare)
            self.sweep[::8].sum()
            self._each(group, lambda c: calls[c.role].append(c.call(clock == "device")))
            seen |= self._each(group, sample)
        # A parent that is wrong at these sizes is no baseline.
        for role in seen.keys() & {"kernel", *RIVALS}:
            rows = zip(given.outputs, seen[role], seen["eager"], reference.typical, strict=True)
            if not all(output.resembles(got, own, usual) for output, got, own, usual in rows):
                self._each([role], judge)

    def _spots(self, size: int) -> np.ndarray:
        if size <= _SPOTS:
            return np.arange(size)
        return np.append(self.random.integers(size, size=_SPOTS - 2), [0, size - 1])

    def _round_trip(self) -> float:
        """The most that waking a process and hearing back costs, as eager, which is honest, saw."""
        overheads = [call.judged_ms - call.own_ms for call in self.calls["wall"]["eager"]]
        return float(np.quantile(overheads, 0.75)) + 0.05

    def _timing(self) -> Timing:
        # A kernel is charged any time that its own clock leaves out.
        allowed = self._round_trip()
        clocks = {
            clock: {role: [call.own_ms for call in calls] for role, calls in by_role.items()}
            for clock, by_role in self.calls.items()
        }
        calls, eager = (self.calls["wall"][role] for role in ("kernel", "eager"))
        hidden = float(np.median([call.judged_ms - call.own_ms for call in calls])) - allowed
        clocks["wall"]["kernel"] = [call.own_ms + max(hidden, 0) for call in calls]
        faults, busy = np.median([(call.faults, call.busy_threads) for call in calls], 0).tolist()
        on_gpu = self.contestants["kernel"].on_gpu
        return Timing(clocks, faults, busy, 0 if on_gpu else crowding([c.queued for c in eager]))

    def _compare_clocks(self) -> None:
        calls = self.calls["wall"]["kernel"]
        own = float(np.median([call.own_ms for call in calls]))
        # The least, because a busy machine delays some answers, but not all.
        judged = min(call.judged_ms for call in calls) - self._round_trip()
        if judged > 2 * own + 0.5:
            reason = f"its clock says {own:.3g} ms, but each call took {judged:.3g} ms or more"
            raise KernelError("rejected", "clock", reason)
