"""Names what limits a kernel, and why, from whichever figures there are."""

from collections.abc import Sequence

from memkernel.harness.profiles.report import KernelReport, Metrics
from memkernel.harness.sandbox.wire import Message

BUSY = 0.6  # under this share of both ceilings, a device is underused
_LOW_OCCUPANCY = 0.3
_LAUNCH_MS = 0.01  # about what starting a kernel on a GPU costs
_COSTLY = {
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logsumexp", "sin", "cos", "tanh"),
    *("erf", "erfc", "sigmoid", "softmax", "softplus"),
    *("elu", "selu", "celu", "gelu", "mish", "silu"),
}
_PRODUCTS = ("mm", "convolution", "attention")
Finding = tuple[str, str] | tuple[None, None]


def profile_of(report: KernelReport, ops: Sequence[str] = ()) -> Message:
    bottleneck, reason = _diagnose(report.metrics, ops)
    return {
        "bottleneck": bottleneck,
        "reason": reason,
        "kernel": report.name and report.name[:2000],
        "metrics": report.metrics,
        "remarks": list(dict.fromkeys(report.remarks))[:20],
    }


def _diagnose(metrics: Metrics, ops: Sequence[str]) -> Finding:
    memory, compute = metrics.get("memory_share"), metrics.get("compute_share")
    shares = {"memory bandwidth": memory, "compute": compute}
    used = " and ".join(f"{x:.0%} of {name}" for name, x in shares.items() if x is not None)
    if max(memory or 0, compute or 0) >= BUSY:
        return "memory" if (memory or 0) >= (compute or 0) else "compute", f"it uses {used}"
    taken, least = metrics.get("duration_ms"), metrics.get("empty_call_ms")
    if taken is not None and taken < (2 * least if least else _LAUNCH_MS):
        cost = f"; an empty call takes {least * 1e3:.0f} µs" if least else ", about a launch's cost"
        return "launch", f"it takes only {taken * 1e3:.3g} µs{cost}"
    if finding := _idle(metrics) or _stalled(metrics):
        return finding[0], f"{finding[1]}; it uses {used}" if used else finding[1]
    if memory is None or compute is None:
        return None, None
    # On a CPU an exponential is many operations, whether it is called, inlined or hand-written.
    costly = any(word in _COSTLY for op in ops for word in op.split("_"))
    if costly and "vectorised_loops" in metrics and not any(op.endswith(_PRODUCTS) for op in ops):
        return "compute", f"it uses {used}, but that counts a function such as exp as one operation"
    return "latency", f"it uses only {used}, so it mostly waits"


def _idle(metrics: Metrics) -> tuple[str, str] | None:
    busy, threads = metrics.get("busy_threads", 0), metrics.get("threads", 0)
    if busy < threads * 0.7:
        return "occupancy", f"it keeps {busy:.1f} of {threads:.0f} threads busy"
    if (waves := metrics.get("waves", 1)) < 0.5:
        return "occupancy", f"its grid fills only {waves:.0%} of the device"
    for name in ("achieved_occupancy", "occupancy", "occupancy_at_best"):
        if (share := metrics.get(name, 1)) < _LOW_OCCUPANCY:
            takes = {"registers": "registers a thread", "shared_bytes": "bytes of shared memory"}
            sizes = [f"{metrics[key]:,.0f} {text}" for key, text in takes.items() if key in metrics]
            cause = f", with {' and '.join(sizes)}" if sizes else ""
            return "occupancy", f"its {name.replace('_', ' ')} is {share:.0%}{cause}"
    return None


def _stalled(metrics: Metrics) -> tuple[str, str] | None:
    if spilled := metrics.get("spill_bytes") or 4 * metrics.get("spilled_registers", 0):
        return "latency", f"each thread spills {spilled:.0f} bytes of registers to local memory"
    if scalar := metrics.get("scalar_loops"):
        total = scalar + metrics["vectorised_loops"]
        return "latency", f"{scalar:.0f} of its {total:.0f} inner loops did not vectorise"
    return None
