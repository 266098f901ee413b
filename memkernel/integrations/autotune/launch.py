"""Describes a Triton launch in memory's terms."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from memkernel.harness import machine
from memkernel.records import Params, Task


def task_of(tuner: Any, arguments: dict[str, Any], name: str | None) -> Task:
    given = [arguments.get(argument) for argument in tuner.arg_names]
    tensors = [tensor for tensor in map(_tensor, given) if tensor is not None]
    dtypes = [str(tensor.dtype).removeprefix("torch.") for tensor in tensors]
    keys = [key for key in tuner.keys if key in arguments and _tensor(arguments[key]) is None]
    return Task(
        name=name or tuner.base_fn.__name__,
        shapes=tuple(tuple(tensor.shape) for tensor in tensors),
        # Indices and masks say less of a kernel than its data does.
        dtype=min(dtypes, key=lambda dtype: "float" not in dtype, default=None),
        sizes={key: _plain(arguments[key]) for key in keys},
    )


def hardware_of(arguments: dict[str, Any]) -> str:
    for value in arguments.values():
        kind = getattr(device := getattr(_tensor(value), "device", None), "type", "cpu")
        if kind != "cpu":
            return str(getattr(sys.modules["torch"], kind).get_device_name(device))
    return machine.cpu_name()


def params_of(configs: Sequence[Any]) -> list[Params]:
    """All with the same names, though only some configs may set `maxnreg`, say."""
    given = [config.all_kwargs() for config in configs]
    names = dict.fromkeys(name for kwargs in given for name in kwargs)
    return [{name: _plain(kwargs.get(name)) for name in names} for kwargs in given]


def is_interpreted(tuner: Any) -> bool:
    # By the kernel's own type: TRITON_INTERPRET counts when it is defined, and may have changed.
    kernel = tuner
    while kernel := getattr(kernel, "fn", None):
        if type(kernel).__module__ == "triton.runtime.interpreter":
            return True
    return False


def toolchain() -> dict[str, str]:
    # PyTorch's own builds of Triton go by other package names.
    return {"triton": sys.modules["triton"].__version__} | machine.toolchain("triton")


def _tensor(value: Any) -> Any:
    """A tensor, or the one behind a tensor descriptor or `triton.reinterpret`."""
    for found in (value, getattr(value, "base", None)):
        if hasattr(found, "data_ptr") and hasattr(found, "shape"):
            return found
    return None


def _plain(value: Any) -> bool | int | float | str:
    value = getattr(value, "value", value)  # A `tl.constexpr`, or an enum.
    number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if number else str(value)[:256] or "''"
