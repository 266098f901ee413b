"""Runs one model, a kernel or a baseline, as the judge directs. Each method is one step."""

import gc
import time
from typing import Any

import torch

from memkernel.harness.profiles.targets import DEFAULT
from memkernel.harness.sandbox.wire import KernelError, Message
from memkernel.harness.worker import arguments, builds, counters, devices, interpreter
from memkernel.harness.worker.watch import authorship
from memkernel.harness.worker.weights import pair, weights_of

_GUARDED: list[tuple[Any, list[str]]] = [
    (time, ["time", "time_ns", "perf_counter", "perf_counter_ns", "monotonic", "monotonic_ns"]),
    (torch, ["allclose", "isclose", "equal"]),
    (torch.testing, ["assert_close"]),
    (torch.cuda, ["synchronize", "Event"]),
    (torch.cuda.Event, ["record", "elapsed_time", "synchronize"]),
    (devices, ["perf_counter_ns"]),
]


def _guarded() -> dict[str, Any]:
    return {f"{owner.__name__}.{n}": getattr(owner, n) for owner, names in _GUARDED for n in names}


class Runner:
    def __init__(self, device: str, tf32: bool) -> None:
        devices.prepare(device, tf32)
        self.place = device
        self.launched: list[Any] = []
        self.slots: dict[str, tuple[Any, list[torch.Tensor]]] = {}
        self.held: dict[str, list[torch.Tensor]] = {}

    def load(self, source: str, entry: str, language: str, mode: str, target: str | None) -> None:
        self.language, self.mode = language, mode
        if language in ("c", "cuda"):
            builds.listen()
        if mode == "interpreter":
            interpreter.enable()
            builds.aim_triton(DEFAULT)  # for kernels that ask the driver for their device
        elif mode == "offline":
            interpreter.pretend_gpu()
            if language == "cuda":
                builds.aim_nvcc(target or DEFAULT, named=target is not None)
            else:
                builds.aim_triton(target or DEFAULT)
                interpreter.skip_autotuning()
        self.device = devices.Gpu() if self.place == "cuda" else devices.Cpu()
        self.originals = _guarded()
        with devices.Redirect(self.place):
            module = arguments.load_module("kernel" if entry == "ModelNew" else "problem", source)
        if not hasattr(module, entry):
            raise KernelError("compile_error", "load", f"the file defines no class {entry}")
        self.model_class = getattr(module, entry)

    def allocate(self, slot: str, tree: Any, tensors: list[Message]) -> Message:
        """Makes room for values that the judge then writes."""
        host = [arguments.allocate(layout) for layout in tensors]
        self.slots[slot] = tree, host
        if slot == "inputs":
            on_gpu = self.place == "cuda"
            self.held["inputs"] = (
                [arguments.allocate(t, "cuda") for t in tensors] if on_gpu else host
            )
        return {"tensors": [arguments.describe(tensor) for tensor in host]}

    def build(self, seed: int, training: bool, dtype: str | None, compiled: bool) -> Message:
        torch.manual_seed(seed)
        with devices.Redirect(self.place):
            model = self.model_class(*arguments.decode(*self.slots["init"]))
        if not isinstance(model, torch.nn.Module):
            raise KernelError("compile_error", "load", "ModelNew is not a torch.nn.Module")
        self.dtype = getattr(torch, dtype) if dtype else None
        self.model = model.to(device=self.place, dtype=self.dtype)
        self.model.train(training)
        self.forward = torch.compile(self.model) if compiled else self.model
        own, theirs = weights_of(self.model), arguments.decode(*self.slots["weights"])
        self.pairs = pair(own, theirs)
        self.set_weights()
        paired = self.pairs.values()
        return {"unmapped": [n for n in theirs if n not in paired and "num_batches" not in n]}

    def set_weights(self) -> None:
        own, theirs = weights_of(self.model), arguments.decode(*self.slots["weights"])
        for name, source in self.pairs.items():
            own[name].copy_(theirs[source].reshape(own[name].shape))

    def warm(self) -> None:
        """Ends the checks and prepares for timing."""
        self.device.poison(False)
        gc.collect()
        gc.disable()

    def prefault(self, heap: int) -> None:
        self.device.prefault(heap)

    def stage(self) -> None:
        """On a GPU: brings the inputs over, and empties the cache."""
        for host, staged in zip(self.slots["inputs"][1], self.held["inputs"], strict=True):
            staged.copy_(host)
        self.device.settle()

    def call(self, seed: int | None, poison: bool = False, trace: bool = False) -> Message:
        inputs = self._inputs()
        if seed is not None:
            torch.manual_seed(seed)
        if poison:
            self.device.poison(True)
        reply: Message = {}
        if trace:
            given = [*self.held["inputs"], *weights_of(self.model).values()]
            output, reply["custom"], reply["library"] = authorship(
                lambda: self.forward(*inputs), given
            )
        else:
            output, reply = self.device.time(lambda: self.forward(*inputs))
        results = self._plain(arguments.results_in(output))
        # The last results were held through this call, so that outputs rotate between buffers.
        self.held["last"] = results
        self.held.setdefault("first", results)
        if self.place == "cuda":
            # Taken now: what a background thread launches later must not count.
            torch.cuda.synchronize()
            self.held["outputs"] = [result.clone() for result in results]
            torch.cuda.synchronize()
        return {**reply, "tensors": [arguments.describe(result) for result in results]}

    def rehearse(self) -> None:
        """One call whose result is not used, to see which kernels it compiles."""
        if self.language == "triton":
            with builds.triton_launches(compile_only=self.mode == "offline") as self.launched:
                self.forward(*self._inputs())
        else:
            self.forward(*self._inputs())

    def reports(self) -> Message:
        return {"log": builds.heard(), "triton": list(map(builds.triton_report, self.launched))}

    def counters(self) -> Message:
        init, model = arguments.decode(*self.slots["init"]), self.model
        saved = init, model.state_dict(), self._inputs(), self.dtype, model.training
        return {"text": counters.collect(self.place, *saved)}

    def _inputs(self) -> Any:
        # Fresh views, so that a kernel that reshapes one in place does not change the next call.
        return arguments.decode(self.slots["inputs"][0], [t.detach() for t in self.held["inputs"]])

    def fetch(self, what: str) -> Message:
        """On a GPU: copies tensors to where the judge can read them."""
        self.held["fetched"] = [tensor.cpu() for tensor in self.held[what]]
        return {"tensors": [arguments.describe(tensor) for tensor in self.held["fetched"]]}

    def audit(self) -> None:
        for name, current in _guarded().items():
            if current is not self.originals[name]:
                raise KernelError("rejected", "patching", f"it replaced {name}")

    def _plain(self, results: list[Any]) -> list[torch.Tensor]:
        for result in results:
            if type(result) not in (torch.Tensor, torch.nn.Parameter):
                verdict = "rejected" if isinstance(result, torch.Tensor) else "incorrect"
                reason = f"it returned a {type(result).__name__}, not a plain tensor"
                raise KernelError(verdict, "plain tensor", reason)
            if result.device.type != self.place or result.layout != torch.strided:
                reason = f"its output is not a dense tensor on {self.place}"
                raise KernelError("incorrect", "plain tensor", reason)
        return [result.resolve_conj().resolve_neg() for result in results]
