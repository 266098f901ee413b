"""The whole judgement of one kernel. Plain data in and out, so it runs on a bare GPU host."""

import hashlib
import math
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from memkernel.harness import machine, spawner
from memkernel.harness.cases import GIVEN, Reference, TaskError
from memkernel.harness.contestant import BaselineError, Contestant, Entry
from memkernel.harness.process import Cell, Process
from memkernel.harness.sizes import Sizes, as_flags, with_sizes
from memkernel.harness.statistics import Estimate
from memkernel.harness.timing import Race, Timing
from memkernel.harness.wire import KernelError, Message

TIMEOUT = 180.0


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

    @property
    def verdict(self) -> str:
        return self.error.verdict if self.error else "passed"


class Judge:
    """Judges kernels in one language for one problem, whose reference outputs it keeps."""

    def __init__(
        self,
        source: str,
        language: str = "c",
        *,
        sizes: Sizes | None = None,
        dtype: str | None = None,
        tf32: bool = False,
        timeout: float = TIMEOUT,
        hidden: Sequence[Path] = (),
    ) -> None:
        self.source, self.language = source, language
        self.sized = with_sizes(source, sizes or {})
        zygote = spawner.shared()
        self.root = Path(tempfile.mkdtemp(dir=zygote.root))
        self.cell = Cell(zygote, "cpu", timeout, machine.free_memory(), tuple(hidden), tf32)
        self.gpu = None if language == "c" else self._find_gpu()
        if self.gpu:
            self.cell = replace(self.cell, device="cuda")
        self.reference = self._reference(sizes or {}, dtype)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.reference.close()
        if odd := vars(self).get("_odd"):
            odd.close()
        shutil.rmtree(self.root, ignore_errors=True)

    @property
    def hardware(self) -> str:
        return str(self.gpu["name"]) if self.gpu else machine.cpu_name()

    def _find_gpu(self) -> Message | None:
        with Process(replace(self.cell, device="cuda"), "reference", self.root / "probe") as probe:
            gpu: Message | None = probe.ask("machine")["gpu"]
            return gpu

    def _reference(self, sizes: Sizes, dtype: str | None) -> Reference:
        # A short timeout is meant for kernels; the float64 reference is slower than any.
        cell = replace(self.cell, timeout=max(self.cell.timeout, TIMEOUT))
        if self.gpu:
            cell = replace(cell, memory=min(cell.memory, self.gpu["free"]))
        return Reference(cell, self.root / "reference", self.source, sizes, dtype)

    def _entry(self, source: str) -> Entry:
        # A folder for each kernel: it keeps its own build, and cannot touch another's.
        folder = self.root / hashlib.sha256(source.encode()).hexdigest()[:16]
        return Entry(source, folder, interpreted=self.language == "triton" and not self.gpu)

    def judge(
        self,
        source: str,
        parent: str | None = None,
        *,
        timed: bool = True,
        thorough: bool = False,
        against_compile: bool = False,
    ) -> Findings:
        """A new best is always checked thoroughly; `thorough` asks the same of any kernel."""
        findings = Findings()
        entries = {"kernel": self._entry(source)}
        if timed and not entries["kernel"].interpreted:
            entries["eager"] = Entry(self.sized, self.root / "eager", "Model")
            if parent is not None:
                entries["parent"] = self._entry(parent)
            if against_compile:
                entries["compile"] = Entry(self.sized, self.root / "compile", "Model", True)
        try:
            with ExitStack() as stack:
                self._judge(entries, findings, thorough, stack)
        except KernelError as error:
            findings.error, findings.timing, findings.against = error, None, {}
            # A build that was killed half-way may have left its lock.
            shutil.rmtree(entries["kernel"].scratch, ignore_errors=True)
        return findings

    def _start(self, entries: dict[str, Entry], stack: ExitStack) -> dict[str, Contestant]:
        return {
            role: stack.enter_context(closing(Contestant(role, entry, self.cell, self.reference)))
            for role, entry in entries.items()
        }

    def _judge(
        self, entries: dict[str, Entry], findings: Findings, thorough: bool, stack: ExitStack
    ) -> None:
        if self.language == "cuda" and not self.gpu:
            raise KernelError("unsupported", "device", "CUDA kernels need a GPU to run")
        field = self._start(entries, stack)
        if self.reference.ignores_inputs:
            raise TaskError("the reference's output does not depend on its inputs")
        self._check(field["kernel"], findings)
        if "eager" in field:
            self._time(field, findings, stack)
        decisive = findings.against.get("parent") or findings.against.get("eager")
        if thorough or (decisive and decisive["outcome"] == "faster"):
            self._try_other_sizes(field["kernel"], findings)

    def _check(self, kernel: Contestant, findings: Findings) -> None:
        kernel.build()
        findings.ran_on = "interpreter" if kernel.entry.interpreted else "device"
        for case in self.reference.cases():
            kernel.check(case)
            findings.checks.append(case.name)
        custom, library = kernel.trace()
        kernel.audit()
        findings.kind = "library-only" if not custom or self.language == "torch" else "custom"
        if findings.kind == "custom" and library:
            findings.kind = "hybrid"
        if library:
            findings.notes.append(f"PyTorch does {', '.join(library)[:500]}")
        if kernel.unmapped:
            findings.notes.append(f"no weight of the kernel matches {', '.join(kernel.unmapped)}")
        if not self.reference.facts["training"]:
            findings.notes.append("judged in eval mode, as the reference is random in training")

    def _race(self, field: dict[str, Contestant], findings: Findings) -> Timing:
        while True:
            try:
                for contestant in field.values():
                    if not contestant.built:
                        contestant.build()
                race = Race(self.reference, field)
                race.warm_up()
                with machine.exclusive(self.gpu["id"] if self.gpu else "cpu"):
                    timing = race.run()
            except BaselineError as error:
                if error.role == "eager":
                    raise
                findings.notes.append(error.reason)
                field.pop(error.role).close()
            else:
                field["kernel"].audit()
                return timing

    def _time(self, field: dict[str, Contestant], findings: Findings, stack: ExitStack) -> None:
        timing = self._race(field, findings)
        estimates = timing.estimates()
        if _needs_repeat(estimates):
            # torch.compile stays: starting it again costs many seconds.
            fresh = {role: old.entry for role, old in field.items() if role != "compile"}
            for role in fresh:
                field[role].close()
            field.update(self._start(fresh, stack))
            timing = self._race(field, findings)
            again = timing.estimates()
            estimates = {role: estimates[role].repeated(again[role]) for role in again}
            findings.checks.append("timed again in fresh processes")
        findings.timing = timing
        findings.against = {
            role: {**asdict(e), "outcome": e.outcome, "baseline_ms": timing.median(role)}
            for role, e in estimates.items()
        }

    @cached_property
    def _odd(self) -> Reference | None:
        with suppress(TaskError):
            if sizes := self.reference.ask("odd_sizes")["sizes"]:
                return self._reference({**self.reference.sizes, **sizes}, self.reference.dtype)
        return None

    def _try_other_sizes(self, kernel: Contestant, findings: Findings) -> None:
        """Last, because a kernel for one shape may well crash here."""
        if not self._odd:
            return
        flags = as_flags(self._odd.sizes)
        try:
            kernel.build(self._odd)
            kernel.check(self._odd.case(GIVEN))
            custom, _ = kernel.trace()
            fault = None if custom or findings.kind == "library-only" else "PyTorch does the work"
        except TaskError:
            return
        except KernelError as error:
            fault = error.reason
        findings.generality = "shape-specific" if fault else "general"
        findings.checks.append("odd sizes")
        if fault:
            findings.notes.append(f"with {flags}, {fault}")


def describe(source: str, hidden: Sequence[Path]) -> Message:
    """What a problem computes, even one too large to run."""
    zygote, memory = spawner.shared(), machine.free_memory()
    cell = Cell(zygote, "cpu", TIMEOUT, memory, tuple(hidden))
    with (
        tempfile.TemporaryDirectory(dir=zygote.root) as root,
        Process(cell, "reference", Path(root) / "reference") as process,
    ):
        return process.ask("describe", source=source, sizes={}, dtype=None, memory=memory)


def _needs_repeat(estimates: dict[str, Estimate]) -> bool:
    """Any gain that would be claimed, and any loss small enough to be an accident."""
    decisive = [e for role, e in estimates.items() if role != "eager" or "parent" not in estimates]
    return any(
        e.outcome == "faster" or (e.outcome == "slower" and abs(math.log(e.speedup)) < 0.2)
        for e in decisive
    )
