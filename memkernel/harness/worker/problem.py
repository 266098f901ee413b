"""A problem file, loaded at given sizes."""

from typing import Any

import torch

from memkernel.harness.sandbox.wire import KernelError, Message
from memkernel.harness.sizes import Sizes, size_names, with_sizes
from memkernel.harness.worker import arguments
from memkernel.harness.worker.devices import Redirect
from memkernel.harness.worker.watch import Survey
from memkernel.harness.worker.weights import weights_of

SEED = 42


class Problem:
    def __init__(self, source: str, sizes: Sizes, dtype: str | None, device: str) -> None:
        self.source, self.sizes, self.dtype, self.device = source, dict(sizes), dtype, device
        self.cast = getattr(torch, dtype) if dtype else None
        with Redirect(device):  # many problems call .cuda() themselves
            self.module = arguments.load_module("problem", with_sizes(source, sizes))
        for name in ("Model", "get_inputs"):
            if not callable(getattr(self.module, name, None)):
                reason = f"it defines no {name}; a problem needs Model and get_inputs()"
                raise KernelError("unsupported", "problem", reason)

    def resized(self, sizes: Sizes, device: str | None = None) -> "Problem":
        return Problem(self.source, {**self.sizes, **sizes}, self.dtype, device or self.device)

    def _placed(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().to(self.device, self.cast if tensor.is_floating_point() else None)

    def init_inputs(self) -> list[Any]:
        torch.manual_seed(SEED)
        with Redirect(self.device):
            return list(getattr(self.module, "get_init_inputs", list)() or [])

    def model(self) -> torch.nn.Module:
        arguments = self.init_inputs()
        torch.manual_seed(SEED)
        with Redirect(self.device):
            model: torch.nn.Module = self.module.Model(*arguments)
        return model.to(device=self.device, dtype=self.cast)

    def inputs(self, seed: int) -> list[Any]:
        torch.manual_seed(seed)
        with Redirect(self.device):
            drawn = self.module.get_inputs()
        if not isinstance(drawn, list | tuple):
            raise KernelError("unsupported", "problem", "get_inputs() must return a list")
        return list(arguments.map_tensors(self._placed, list(drawn)))

    def current_sizes(self) -> dict[str, Any]:
        """The module-level values that are whole numbers or shapes."""
        found = {name: getattr(self.module, name, None) for name in size_names(self.source)}
        return {
            name: value
            for name, value in found.items()
            if type(value) is int
            or (isinstance(value, tuple | list) and {type(item) for item in value} == {int})
        }

    def survey(self) -> Message:
        """Runs the model once, and describes the task and the memory that it needs."""
        model, inputs = self.model(), self.inputs(SEED)
        tensors = arguments.tensors_in(inputs)
        with Survey() as seen:
            results = arguments.results_in(model(*inputs))
        if not results or not all(isinstance(result, torch.Tensor) for result in results):
            raise KernelError("unsupported", "problem", "Model.forward must return tensors")
        given, produced = arguments.nbytes([inputs, weights_of(model)]), arguments.nbytes(results)
        floats = [t.dtype for t in [*tensors, *results] if t.is_floating_point()]
        task = {
            "ops": list(dict.fromkeys(seen.ops)),
            "shapes": [list(tensor.shape) for tensor in tensors],
            "dtype": arguments.dtype_name(floats[0] if floats else results[0].dtype),
            "structure": seen.structure([tensor.dim() for tensor in tensors]),
            "tags": sorted(seen.tags),
            "flops": seen.flops,
            "bytes": given + produced,
        }
        between = seen.peak * min(len(seen.ops[1:]), 4)
        # The judge, a float64 reference and three runners each hold their own copies.
        need = 10 * given + 14 * produced + 5 * between
        heap = produced + between + (1 << 20)
        return {"task": task, "need": need, "heap": heap, "written": produced}
