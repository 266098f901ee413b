"""Measures what a device can do at best. No user code has run in this process."""

import time
from collections.abc import Callable
from typing import Any

import torch

from memkernel.harness.sandbox.wire import Message
from memkernel.harness.worker.devices import Cpu, Gpu

_EVICT = 8 << 20


def measure(place: str, dtype: str, cache: int) -> Message:
    on_gpu = place == "cuda"
    device = Gpu() if on_gpu else Cpu()

    def least(run: Callable[[], Any], before: Callable[[], Any] = device.settle) -> float:
        times: list[float] = []
        start = time.monotonic()
        while len(times) < 5 or time.monotonic() - start < 0.15:
            before()
            times.append(device.time(run)[1]["ms"])
        return min(times) / 1e3

    size = 512 << 20 if on_gpu else min(max(2 * cache, 64 << 20), 512 << 20)
    source, target = (torch.ones(size // 4, device=place) for _ in range(2))
    # A store first reads its cache line, so which pattern moves most depends on the device.
    bandwidth = max(
        size / least(source.sum),
        2 * size / least(lambda: target.copy_(source)),
        2 * size / least(lambda: target.mul_(1.0)),
    )
    # Most CPUs widen 16-bit floats, and gain nothing from them.
    native = dtype == "float64" or (on_gpu and dtype in ("float16", "bfloat16"))
    side = 4096 if on_gpu else 768 if torch.get_num_threads() < 8 else 3072
    a, c = (torch.rand(side, side, device=place) for _ in range(2))
    a, c = (matrix.to(getattr(torch, dtype if native else "float32")) for matrix in (a, c))
    flops = 2 * side**3 / least(lambda: torch.mm(a, a, out=c))
    nothing, one = torch.nn.ReLU(), torch.ones(1, device=place)

    def cool() -> None:
        source[: _EVICT // 4].sum()  # a timed call finds the interpreter out of the caches too
        device.settle()

    empty = least(lambda: nothing(one), cool) * 1e3
    return {"bytes_per_second": bandwidth, "flops_per_second": flops, "empty_call_ms": empty}
