"""The course of one kernel's judgement: build, check, time, confirm, profile."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field

from memkernel.harness import machine
from memkernel.harness.checks import offline
from memkernel.harness.checks.cases import GIVEN, Reference, TaskError
from memkernel.harness.checks.contestant import BaselineError, Contestant, Entry
from memkernel.harness.profiles.bottleneck import profile_of
from memkernel.harness.profiles.profiler import Profiler
from memkernel.harness.profiles.reading import choose
from memkernel.harness.profiles.targets import DEFAULT
from memkernel.harness.sandbox.process import Cell
from memkernel.harness.sandbox.wire import KernelError, Message
from memkernel.harness.sizes import as_flags
from memkernel.harness.timing.rounds import Race, Timing, decisive
from memkernel.harness.timing.statistics import PLAIN, Estimate

_INTERPRETABLE = 10**6  # FLOPs; under this, only an endless loop times out


@dataclass
class Findings:
    error: KernelError | None = None
    ran_on: str | None = None
    checks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    kind: str | None = None
    generality: str | None = None
    timing: Timing | None = None
    against: dict[str, Message] = field(default_factory=dict)
    profile: Message | None = None

    @property
    def verdict(self) -> str:
        return self.error.verdict if self.error else "passed"


@dataclass
class Trial:
    entries: dict[str, Entry]
    cells: dict[str, Cell]
    reference: Reference
    profiler: Profiler
    odd_reference: Callable[[], Reference | None]
    target: str | None
    findings: Findings = field(default_factory=Findings)
    running: dict[str, Contestant] = field(default_factory=dict)
    stack: ExitStack = field(default_factory=ExitStack)

    def run(self, thorough: bool) -> Findings:
        findings = self.findings
        try:
            with self.stack:
                if self.entries["kernel"].mode == "device":
                    self._on_device(thorough)
                elif self.entries["kernel"].language == "triton":
                    self._interpreted(thorough)
                else:
                    built = "it compiles, but" if self._compile() else "it was not compiled, and"
                    raise KernelError("unsupported", "device", f"{built} there is no GPU to run it")
        except KernelError as error:
            findings.error = error
            if findings.timing:
                findings.timing, findings.against, findings.profile = None, {}, None
        return findings

    def _on_device(self, thorough: bool) -> None:
        findings = self.findings
        self._check()
        if "eager" in self.entries:
            findings.timing = self._time(thorough)
            step = next(filter(None, map(findings.against.get, ("best", "parent", "eager"))))
            thorough |= step["outcome"] == "faster"
            kernel = self.running["kernel"]
            findings.profile = self.profiler.profile(kernel, findings.timing, counters=thorough)
        if thorough:
            self._try_other_sizes()

    def _interpreted(self, thorough: bool) -> None:
        if self.target:
            self._compile()
        try:
            self._check()
        except KernelError as error:
            task = self.reference.facts["task"]
            fault = None
            if error.verdict == "incorrect" and error.check not in ("shape", "dtype"):
                entry = self.entries["kernel"]
                fault = offline.interpreter_fault(entry, self.profiler.cell, task["dtype"])
            elif error.check == "interpreter":
                # Either the real compiler says what is wrong, or nothing is.
                if self.findings.profile or self._compile():
                    fault = f"this ({error.reason})"
            elif error.verdict == "runtime_error" and "cuda" in str(error.detail).lower():
                fault = f"code that asks for the GPU ({error.reason})"
            elif error.verdict == "timeout" and error.input and task["flops"] > _INTERPRETABLE:
                fault = "so large a task (make it smaller with --set)"
            if not fault:
                raise
            reason = f"Triton's interpreter cannot be trusted with {fault}; it needs a GPU"
            raise KernelError("unsupported", "interpreter", reason, error.detail) from None
        if thorough:
            self._try_other_sizes()

    def _compile(self) -> bool:
        """Whether any function was compiled for the absent GPU."""
        entry = self.entries["kernel"]
        reports = offline.compile_for(self.target, entry, self.cells["kernel"], self.reference)
        if reports:
            report = choose(reports, target=self.target or DEFAULT)
            self.findings.profile = profile_of(report)
            self.findings.checks.append(f"compiled for {report.hardware or self.target}")
        return bool(reports)

    def _start(self, roles: Iterable[str]) -> None:
        for role in roles:
            if role in self.running:
                self.running[role].close()
            contestant = Contestant(role, self.entries[role], self.cells[role], self.reference)
            self.running[role] = self.stack.enter_context(closing(contestant))

    def _check(self) -> None:
        self._start(self.entries)
        if self.reference.ignores_inputs:
            raise TaskError("the reference's output does not depend on its inputs")
        findings, kernel = self.findings, self.running["kernel"]
        kernel.build()
        findings.ran_on = kernel.entry.mode
        if missing := sorted({"landlock", "seccomp"} - {*kernel.process.isolation}):
            findings.notes.append(f"it was not fully confined: this system lacks {missing[0]}")
        for case in self.reference.cases():
            kernel.check(case)
            findings.checks.append(case.name)
        kernel.audit()
        custom, library = kernel.trace()
        custom &= kernel.entry.language != "torch"
        findings.kind = ("hybrid" if library else "custom") if custom else "library-only"
        if library:
            findings.notes.append(f"PyTorch does {', '.join(library)[:500]}")
        if kernel.unmapped:
            findings.notes.append(f"no weight of the kernel matches {', '.join(kernel.unmapped)}")
        if not self.reference.facts["training"]:
            findings.notes.append("judged in eval mode, as the reference is random in training")

    def _race(self) -> Timing:
        while True:
            try:
                race = Race(self.reference, self.running)
                race.warm_up()
                with machine.exclusive(self.cells["kernel"].lock):
                    timing = race.run()
            except BaselineError as error:
                if error.role == "eager":
                    raise
                self.findings.notes.append(error.reason)
                self.running.pop(error.role).close()
            else:
                self.running["kernel"].audit()
                return timing

    def _time(self, thorough: bool) -> Timing:
        timing = self._race()
        estimates = timing.estimates()
        repeat = _needs_repeat(estimates if thorough else decisive(estimates))
        if repeat:
            # torch.compile stays: starting it again costs many seconds.
            self._start([role for role in self.running if role != "compile"])
            timing = self._race()
            again = timing.estimates()
            estimates = {role: estimates[role].repeated(again[role]) for role in again}
            self.findings.checks.append("timed again in fresh processes")
        if timing.crowding:
            self.findings.notes.append("other work shared the cores, so times are high and unsure")
        self.findings.against = {
            role: {**asdict(e), "outcome": e.outcome, "baseline_ms": timing.median(role)}
            for role, e in estimates.items()
        }
        eager = self.findings.against["eager"]
        if eager["outcome"] == "faster" and not repeat and eager["low"] < PLAIN:
            eager["outcome"] = "inconclusive"  # seen once, and not by much
        return timing

    def _try_other_sizes(self) -> None:
        """Last, because a kernel for one shape may well crash here."""
        findings, kernel = self.findings, self.running["kernel"]
        if not kernel.process.alive or not (odd := self.odd_reference()):
            return
        try:
            kernel.build(odd)
            kernel.check(odd.case(GIVEN))
            custom, _ = kernel.trace()
            fault = None if custom or findings.kind == "library-only" else "PyTorch does the work"
        except TaskError:
            return
        except KernelError as error:
            fault = error.reason
        findings.generality = "shape-specific" if fault else "general"
        findings.checks.append("odd sizes")
        if fault:
            findings.notes.append(f"with {as_flags(odd.sizes)}, {fault}")


def _needs_repeat(estimates: dict[str, Estimate]) -> bool:
    """Any gain that would be claimed, and any loss small enough to be an accident."""
    return any(
        e.outcome == "faster" or (e.outcome == "slower" and abs(math.log(e.speedup)) < 0.2)
        for e in estimates.values()
    )
