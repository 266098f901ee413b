"""Memory for `triton.autotune`. Nothing heavy is imported until a kernel is first tuned."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from memkernel.errors import InputError

if TYPE_CHECKING:
    from memkernel.client import Client
    from memkernel.memory import Memory


def prune_configs(
    top_k: int = 5,
    *,
    task: str | None = None,
    hardware: str | None = None,
    memory: "Memory | Client | None" = None,
    early_config_prune: Callable[..., Any] | None = None,
) -> dict[str, Any]:
    """A `prune_configs_by` that benchmarks the `top_k` configs that memory favours, and one more.

    Timings and failures are recorded. All configs are kept while memory knows nothing of the
    kernel on this architecture, or cannot be reached. `task` defaults to the kernel's name,
    `hardware` to its tensors' device, and `memory` to MEMKERNEL_URL or else MEMKERNEL_HOME. Your
    own `early_config_prune` runs first.
    """
    if type(top_k) is not int or top_k < 1:
        hint = "Write prune_configs_by=memkernel.prune_configs(top_k=5)."
        raise InputError(f"top_k must be a whole number, 1 or more. {hint}", "top_k")
    for field, name in (("task", task), ("hardware", hardware)):
        if name is not None and not (isinstance(name, str) and 0 < len(name) <= 256):
            raise InputError(f"{field} must be a name of 1 to 256 characters.", field)
    if memory is not None and not hasattr(memory, "record_all"):
        raise InputError("memory must be a memkernel.Client or a memkernel.Memory.", "memory")

    def prune(configs: Any, named_args: dict[str, Any], /, **kwargs: Any) -> Any:
        if early_config_prune:
            configs = list(early_config_prune(configs, named_args, **kwargs) or ())
        torch = sys.modules.get("torch")
        # torch.compile traces this function, and then benchmarks in a way of its own.
        if len(configs) < 2 or (torch is not None and torch.compiler.is_compiling()):
            return configs
        from memkernel.integrations.autotune.sweep import Options, begin

        # Triton gives no hook that sees timings (3.9's listener is global, and omits why a config
        # failed), and does not pass the autotuner, which is the caller.
        tuner = sys._getframe(1).f_locals.get("self")
        return begin(tuner, configs, named_args | kwargs, Options(top_k, task, hardware, memory))

    return {"early_config_prune": prune}
