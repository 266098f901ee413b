"""A kernel or a baseline in its own process, and the checks on each of its calls."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from memkernel.harness.checks.cases import GIVEN, Case, Reference
from memkernel.harness.checks.tensors import Bundle, Layout, Tensor
from memkernel.harness.profiles.compilers import read_builds
from memkernel.harness.profiles.report import KernelReport
from memkernel.harness.sandbox.process import Cell, Process, tampering
from memkernel.harness.sandbox.wire import KernelError, Message

T = TypeVar("T")
_WAKING_NS = 200_000  # threads queue for a moment whenever they are woken


@dataclass(frozen=True)
class Entry:
    """What to run: `ModelNew` of a kernel file, or the problem's `Model`."""

    source: str
    scratch: Path
    language: str = "torch"
    mode: Literal["device", "interpreter", "offline"] = "device"
    name: str = "ModelNew"
    compiled: bool = False
    target: str | None = None  # the GPU to compile for when offline


@dataclass(frozen=True)
class Call:
    own_ms: float  # by the clock in the kernel's process
    judged_ms: float  # by the judge's clock, with the round trip
    faults: int
    busy_threads: float
    queued: float  # time spent waiting for a core, over time spent running
    outputs: list[Layout]


class BaselineError(KernelError):
    """A baseline failed, so the kernel could not be compared with it."""

    def __init__(self, role: str, cause: KernelError) -> None:
        reason = f"the {role} baseline failed: {cause.reason}"
        super().__init__("harness_error", "baseline", reason, cause.detail)
        self.role = role


class Contestant:
    def __init__(self, role: str, entry: Entry, cell: Cell, reference: Reference) -> None:
        """Starts loading, which goes on beside other work until `build`."""
        self.role, self.entry, self.reference = role, entry, reference
        caches = {"TRITON_CACHE_DIR": "triton", "TORCH_EXTENSIONS_DIR": "extensions"}
        environment = {name: str(entry.scratch / folder) for name, folder in caches.items()}
        self.process = Process(cell, "runner", entry.scratch, **environment)
        self.on_gpu = cell.device == "cuda"
        self.built = False
        self.unmapped: list[str] = []
        self._slots: dict[str, tuple[Message, list[Layout]]] = {}
        self._places: set[int] = set()
        self._first: list[Tensor] | None = None
        how = {"language": entry.language, "mode": entry.mode, "target": entry.target}
        self.process.start("load", source=entry.source, entry=entry.name, **how)

    def close(self) -> None:
        self.process.close()

    @contextmanager
    def blame(self, doing: str | None = None) -> Iterator[None]:
        """Says which input a failure came on, and keeps a baseline's failure off the kernel."""
        try:
            yield
        except KernelError as error:
            if error.check in ("problem", "baseline"):
                raise
            if self.role != "kernel":
                raise BaselineError(self.role, error) from None
            if error.verdict != "compile_error":
                error.input = error.input or doing
            raise

    def build(self, reference: Reference | None = None) -> None:
        """Constructs the model, with the weights of its reference or of another."""
        with self.blame():
            if not self.built:
                self.process.receive()
            self.reference = reference = reference or self.reference
            self.put("init", reference.init)
            self.put("weights", reference.weights)
            self._weights = reference.weights
            facts = reference.facts
            how = {"seed": facts["seed"], "training": facts["training"], "dtype": reference.dtype}
            reply = self.process.ask("build", compiled=self.entry.compiled, **how)
            self.unmapped = [str(name)[:200] for name in _field(reply, "unmapped", list)][:20]
            self.built = True

    def put(self, slot: str, bundle: Bundle) -> None:
        """Writes values, at the same address as the last ones if the layout is the same."""
        outline = bundle.outline()
        if slot not in self._slots or self._slots[slot][0] != outline:
            layouts = Layout.all_in(self.process.ask("allocate", slot=slot, **outline))
            if len(layouts) != len(bundle.tensors):
                raise tampering()
            self._slots[slot] = outline, layouts
        for layout, tensor in zip(self._slots[slot][1], bundle.tensors, strict=True):
            self.process.write(layout.address, tensor.data)

    def use(self, case: Case) -> None:
        """Gives it a case's weights and inputs."""
        if case.weights is not self._weights:
            self.put("weights", case.weights)
            self.process.ask("set_weights")
            self._weights = case.weights
        self.put("inputs", case.inputs)

    def _call(self, **options: bool) -> tuple[Message, float, list[Layout]]:
        if self.on_gpu:
            self.process.ask("stage")
        reply = self.process.ask("call", seed=self.reference.facts["reseed"], **options)
        elapsed = self.process.elapsed_ms
        outputs = Layout.all_in(reply)
        # The last call's outputs were still held, so their memory was not free to be used.
        places = {layout.address for layout in outputs if 0 not in layout.shape}
        if places & self._places and not self.reference.facts["returns_input"]:
            raise _reuse()
        self._places = places
        if self.on_gpu:
            outputs = Layout.all_in(self.process.ask("fetch", what="outputs"))
        return reply, elapsed, outputs

    def call(self) -> Call:
        before = self.process.scheduled()
        reply, elapsed, outputs = self._call()
        ran, waited = (self.process.scheduled() - before).tolist()
        queued = max(waited - _WAKING_NS, 0) / max(ran, 1)
        own, busy = _field(reply, "ms", float), _field(reply, "busy", float)
        if not (0 < own < 1e9 and 0 <= busy < 1e15):
            raise tampering()
        faults = min(abs(_field(reply, "faults", int)), 10**9)
        return Call(own, elapsed, faults, busy, queued, outputs)

    def check(self, case: Case) -> None:
        """Runs one case and judges everything that the call did."""
        with self.blame(case.name):
            self.use(case)
            outputs = self.judge(self._call(poison=True)[2], case)
            if self._first is None:
                self._first = outputs
            self._check_inputs(case)

    def trace(self) -> tuple[bool, list[str]]:
        """Whether custom code has a part in the output, and which operators of PyTorch do."""
        case = self.reference.case(GIVEN)
        with self.blame(case.name):
            self.use(case)
            reply, _, outputs = self._call(poison=True, trace=True)
            self.judge(outputs, case)
            return _field(reply, "custom", bool), [str(op) for op in _field(reply, "library", list)]

    def reports(self) -> list[KernelReport]:
        """What the compilers said of each function that this kernel built."""
        reply = self.process.ask("reports")
        try:
            return read_builds(reply["log"], reply["triton"], self.entry.language)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            raise tampering() from None

    def check_layouts(self, outputs: list[Layout], case: Case) -> list[str]:
        if len(outputs) != len(case.outputs):
            reason = f"it returned {len(outputs)} tensors, not {len(case.outputs)}"
            raise KernelError("incorrect", "shape", reason)
        names = [f"output {i}" if len(outputs) > 1 else "output" for i in range(len(outputs))]
        for layout, expected, name in zip(outputs, case.outputs, names, strict=True):
            expected.check_layout(layout, name)
        return names

    def judge(self, outputs: list[Layout], case: Case) -> list[Tensor]:
        names = self.check_layouts(outputs, case)
        tensors = [layout.read(self.process) for layout in outputs]
        try:
            rows = zip(case.outputs, tensors, names, self.reference.typical, strict=True)
            for expected, tensor, name, typical in rows:
                expected.check(tensor, name, typical)
        except KernelError as error:
            if self._still_writing(tensors):
                reason = "it was still writing its output after it returned"
                raise KernelError("rejected", "background work", reason) from None
            if self.unmapped:
                lost = f"no weight of the kernel matches {', '.join(self.unmapped)}"
                error.detail = f"{error.detail}\n{lost}; keep the names that Model uses"
            raise
        return tensors

    def _held(self, what: str, tensors: list[Layout]) -> list[Tensor]:
        layouts = Layout.all_in(self.process.ask("fetch", what=what)) if self.on_gpu else tensors
        if len(layouts) != len(tensors):
            raise tampering()
        return [layout.read(self.process) for layout in layouts]

    def _changed(self, what: str, before: list[Tensor]) -> bool:
        now = self._held(what, [tensor.layout for tensor in before])
        return not all(map(Tensor.same_bytes, before, now))

    def _still_writing(self, outputs: list[Tensor]) -> bool:
        self.process.resume()
        time.sleep(0.1)
        self.process.stop()
        return self._changed("last", outputs)

    def _check_inputs(self, case: Case) -> None:
        for number, now in enumerate(self._held("inputs", self._slots["inputs"][1])):
            if expected := case.written.get(number):
                name = f"input {number}, which the reference updates,"
                expected.check_layout(now.layout, name)
                expected.check(now, name, expected.rms)
            elif not now.same_bytes(case.inputs.tensors[number]):
                reason = f"it modified input {number}; write to a new tensor instead"
                raise KernelError("rejected", "inputs unchanged", reason)

    def audit(self) -> None:
        """What can be known only after several calls."""
        with self.blame():
            self.process.ask("audit")
            self.process.watch()
            self.process.check_cores()
            # The judge itself overwrites inputs, and with them an output that is a view of one.
            if not self._first or self.reference.facts["returns_input"]:
                return
            if self._changed("first", self._first):
                raise _reuse()


def _reuse() -> KernelError:
    reason = "a later call overwrote an output; allocate a new one in every call"
    return KernelError("rejected", "fresh outputs", reason)


def _field(reply: Message, name: str, kind: type[T]) -> T:
    value = reply.get(name)
    if not isinstance(value, kind):
        raise tampering()
    return value
