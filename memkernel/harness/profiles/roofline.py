"""A device's ceilings, measured once and kept, and how near a kernel comes to them."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from memkernel.errors import InputError
from memkernel.files import write_text
from memkernel.harness.profiles.report import Metrics
from memkernel.harness.sandbox.wire import KernelError, Message

_FIELDS = {"bytes_per_second", "flops_per_second", "empty_call_ms"}
_known: dict[str, Metrics] = {}


def ceilings(key: str, path: Path | None, measure: Callable[[], Message]) -> Metrics | None:
    """None if they cannot be measured: there is no default roofline."""
    stored: dict[str, Metrics] = {}
    with suppress(OSError, ValueError, AttributeError, TypeError):
        rows = json.loads(path.read_text()).items() if path else ()
        stored = {k: row for k, row in rows if row.keys() == _FIELDS and min(row.values()) > 0}
    if key in stored:
        return stored[key]
    if key not in _known:
        try:
            _known[key] = measure()
        except KernelError:
            return None
    if path:
        with suppress(InputError):
            write_text(path, json.dumps({**stored, key: _known[key]}, indent=2))
    return _known[key]


def shares(task: Message, milliseconds: float, limits: Metrics | None) -> Metrics:
    metrics = {"duration_ms": milliseconds, "bytes": task["bytes"], "flops": task["flops"]}
    if limits:
        memory = task["bytes"] / limits["bytes_per_second"] / milliseconds * 1e3
        compute = task["flops"] / limits["flops_per_second"] / milliseconds * 1e3
        reached = {"memory_share": memory, "compute_share": compute}
        metrics |= limits | reached | {"roofline_share": max(memory, compute)}
    return metrics


def check_possible(written: int, kernel_ms: float, eager_ms: float, limits: Metrics) -> None:
    """A kernel may skip reads and arithmetic, and be right. It cannot skip writing its output."""
    # Caches are several times faster than memory, and the ceiling may date from a busy moment.
    least = min(written / limits["bytes_per_second"] * 1e3, eager_ms) / 10
    if kernel_ms < least:
        reason = f"{kernel_ms:.3g} ms is too short for this device to write {written:,} bytes"
        raise KernelError("rejected", "roofline", reason)
