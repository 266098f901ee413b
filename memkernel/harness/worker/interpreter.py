"""Lets a Triton kernel that was written for a GPU run under the interpreter, unchanged."""

import contextlib
import os
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def _to_host(value: Any) -> Any:
    if isinstance(value, torch.device):
        return torch.device("cpu") if value.type == "cuda" else value
    return "cpu" if isinstance(value, str) and value.partition(":")[0] == "cuda" else value


class _OnHost(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        kwargs = {name: _to_host(value) for name, value in (kwargs or {}).items()}
        return func(*map(_to_host, args), **kwargs)


def pretend_gpu() -> None:
    """Sends whatever is meant for the GPU to the host, for the rest of this process."""
    _OnHost().__enter__()
    replacements: list[tuple[Any, str, Any]] = [
        (torch.Tensor, "is_cuda", True),
        (torch.cuda, "synchronize", lambda *_, **__: None),
        (torch.cuda, "set_device", lambda *_: None),
        (torch.cuda, "current_device", lambda: 0),
        (torch.cuda, "device", lambda *_: contextlib.nullcontext()),
    ]
    for owner, name, value in replacements:
        setattr(owner, name, value)


def enable() -> None:
    os.environ["TRITON_INTERPRET"] = "1"  # read when triton is imported
    skip_autotuning()
    pretend_gpu()


def skip_autotuning() -> None:
    from triton.runtime.autotuner import Autotuner

    # Nothing can be timed here, so every config ties and the first is checked.
    Autotuner._bench = lambda *_, **__: [1.0, 1.0, 1.0]
