"""Lets a Triton kernel that was written for a GPU run under the interpreter, unchanged."""

import contextlib
import os
from typing import Any

import torch

from memkernel.harness.worker.devices import Redirect


def pretend_gpu() -> None:
    """Sends whatever is meant for the GPU to the host, for the rest of this process."""
    Redirect("cpu").__enter__()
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
