"""Runs the problem's own model for the judge, in float64 too. Each method is one step."""

import copy
import os
import random
from itertools import compress
from pathlib import Path
from typing import Any

import torch

from memkernel.harness.sandbox.wire import KernelError, Message
from memkernel.harness.sizes import Sizes
from memkernel.harness.worker import arguments, devices, interpreter
from memkernel.harness.worker.graph import trace
from memkernel.harness.worker.problem import SEED, Problem, check_fits, odd_sizes, survey
from memkernel.harness.worker.watch import Float64, widen
from memkernel.harness.worker.weights import rerandomised, weights_of


def _continuous(tensor: torch.Tensor) -> bool:
    """Masks, labels and indices mean something only as they are, even when stored as floats."""
    if not tensor.is_floating_point():
        return False
    head = tensor.flatten()[:4096]
    return not torch.equal(head, head.round()) or not torch.equal(tensor, tensor.round())


def _same(first: list[torch.Tensor], second: list[torch.Tensor]) -> bool:
    # Not exactly: atomic adds on a GPU change the last bits from run to run.
    return all(
        a.shape == b.shape and torch.allclose(a, b, rtol=1e-3, atol=1e-6, equal_nan=True)
        for a, b in zip(first, second, strict=True)
    )


class ReferenceWorker:
    def __init__(self, device: str, tf32: bool) -> None:
        devices.prepare(device, tf32)
        self.device = device
        self.draws: list[list[Any]] = []
        self.reseed: int | None = None

    def machine(self) -> Message:
        if not torch.cuda.is_available():
            hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
            if torch.version.cuda and Path("/dev/nvidiactl").exists() and not hidden:
                torch.cuda.init()  # raises the cause, which must not pass for having no GPU
            return {"gpu": None}
        major, minor = torch.cuda.get_device_capability()
        properties = torch.cuda.get_device_properties(0)
        amd = properties.gcnArchName.partition(":")[0] if torch.version.hip else None
        gpu = {
            "name": torch.cuda.get_device_name(),
            "id": str(properties.uuid),
            "free": torch.cuda.mem_get_info()[0],
            "target": amd or f"sm_{major}{minor}",
        }
        return {"gpu": gpu}

    def ceilings(self, dtype: str, cache: int) -> Message:
        return {"ceilings": devices.measure_ceilings(self.device, dtype, cache)}

    def self_test(self, dtype: str) -> Message:
        interpreter.enable()
        from memkernel.harness.worker.selftest import broken

        return {"broken": broken(dtype)}

    def describe(self, source: str, sizes: Sizes, dtype: str | None, memory: int) -> Message:
        self.problem = Problem(source, sizes, dtype, self.device)
        return survey(self.problem, memory)

    def load(self, source: str, sizes: Sizes, dtype: str | None, memory: int) -> Message:
        facts = self.describe(source, sizes, dtype, memory)
        check_fits(self.problem, facts["need"], memory)
        self.model = self.problem.model()
        inputs = self.problem.inputs(SEED)
        # Training mode, as KernelBench has it, unless the model is random there.
        if self._is_random(inputs):
            self.model.eval()
            self.reseed = SEED if self._is_random(inputs) else None
        model = copy.deepcopy(self.model)
        first, second = (self._run(model, arguments.map_tensors(torch.clone, inputs)) for _ in "12")
        if not _same(first, second):
            reason = "the reference gives another result each time, so nothing can be compared"
            raise KernelError("unsupported", "problem", reason)
        bundles = self._export(init=self.problem.init_inputs(), weights=weights_of(self.model))
        mode = {"seed": SEED, "training": self.model.training, "reseed": self.reseed}
        given = arguments.tensors_in([inputs, weights_of(model)])
        held = {tensor.untyped_storage().data_ptr() for tensor in given}
        aliased = any(out.untyped_storage().data_ptr() in held for out in self._run(model, inputs))
        return facts | bundles | mode | {"returns_input": aliased}

    def graph(self) -> Message:
        inputs = arguments.map_tensors(torch.Tensor.cpu, self.problem.inputs(SEED))
        return {"graph": trace(copy.deepcopy(self.model).cpu(), inputs)}

    def odd_sizes(self) -> Message:
        return {"sizes": odd_sizes(self.problem)}

    def case(self, seed: int, scale: float, signs: bool, other_weights: bool) -> Message:
        def varied(tensor: torch.Tensor) -> torch.Tensor:
            if (scale == 1 and not signs) or not _continuous(tensor):
                return tensor
            flips = torch.empty_like(tensor).bernoulli_().mul_(2).sub_(1) if signs else 1
            return tensor * scale * flips

        inputs = arguments.map_tensors(varied, self.problem.inputs(seed))
        return self._solve(inputs, rerandomised(self.model) if other_weights else None)

    def mix(self) -> Message:
        """New input values for a timed call, at a fraction of the cost of drawing them."""
        if not self.draws:
            self.draws = [self.problem.inputs(random.getrandbits(31)) for _ in range(2)]
            self.mixed = arguments.map_tensors(torch.clone, self.draws[0])
            # An infinite entry, as in an additive mask, cannot be blended.
            tensors = arguments.tensors_in(self.mixed)
            self.blend = [_continuous(t) and bool(t.isfinite().all()) for t in tensors]
        sizes = [arguments.nbytes(tensor) for tensor in arguments.tensors_in(self.mixed)]
        if 2 * sum(compress(sizes, self.blend)) <= sum(sizes):
            self.draws[0] = self.problem.inputs(random.getrandbits(31))
        else:
            random.shuffle(self.draws)
        share, total = random.uniform(0.6, 0.9), random.uniform(0.8, 1.0)
        sides = map(arguments.tensors_in, (self.mixed, *self.draws))
        for blend, mixed, first, second in zip(self.blend, *sides, strict=True):
            if blend:
                torch.mul(first, total * share, out=mixed).add_(second, alpha=total * (1 - share))
            else:
                mixed.copy_(first)
        return self._export(inputs=self.mixed)

    def solve_mix(self) -> Message:
        return self._solve(self.mixed, None)

    def _run(self, model: torch.nn.Module, inputs: list[Any]) -> list[torch.Tensor]:
        if self.reseed is not None:
            torch.manual_seed(self.reseed)
        return arguments.results_in(model(*inputs))

    def _is_random(self, inputs: list[Any]) -> bool:
        """By the generators' state, since noise that is averaged hardly shows in the result."""
        generators = [torch, *[torch.cuda] * (self.device == "cuda")]
        before = [generator.get_rng_state() for generator in generators]
        copy.deepcopy(self.model)(*arguments.map_tensors(torch.clone, inputs))
        return not all(map(torch.equal, before, (g.get_rng_state() for g in generators)))

    def _solve(self, inputs: list[Any], weights: dict[str, torch.Tensor] | None) -> Message:
        model = copy.deepcopy(self.model)
        if weights:
            model.load_state_dict(weights, strict=False)
        wide = copy.deepcopy(model).double()
        used = arguments.map_tensors(torch.clone, inputs)
        versions = [tensor._version for tensor in arguments.tensors_in(used)]
        own = self._run(model, used)
        widened = arguments.map_tensors(lambda tensor: widen(tensor.clone()), inputs)
        if self.reseed is None:
            with Float64():
                exact = self._run(wide, widened)
        else:  # float64 would draw other random numbers
            exact, widened = arguments.map_tensors(widen, (own, used))
        # An input that the reference writes to is one more output.
        used, widened = arguments.tensors_in(used), arguments.tensors_in(widened)
        written = [i for i, tensor in enumerate(used) if tensor._version != versions[i]]
        own, exact = own + [used[i] for i in written], exact + [widened[i] for i in written]
        bundles = self._export(inputs=inputs, weights=weights or {}, own=own, exact=exact)
        return bundles | {"written": written}

    def _export(self, **trees: Any) -> Message:
        self.exported: list[torch.Tensor] = []  # alive until the judge has read them
        bundles = {}
        for name, tree in trees.items():
            tensors: list[torch.Tensor] = []
            encoded = arguments.encode(tree, tensors)
            host = [tensor.cpu().resolve_conj().resolve_neg() for tensor in tensors]
            self.exported += host
            bundles[name] = {"tree": encoded, "tensors": [arguments.describe(t) for t in host]}
        return bundles
