"""Times calls, and prints a figure beside its target."""

import time
from collections.abc import Callable, Iterable

import numpy as np


def milliseconds(call: Callable, arguments: Iterable) -> np.ndarray:
    times = []
    for argument in arguments:
        start = time.perf_counter()
        call(argument)
        times.append(1000 * (time.perf_counter() - start))
    return np.array(times)


def show(name: str, value: float, most: float | None = None, least: float | None = None) -> bool:
    met = (most is None or value <= most) and (least is None or value >= least)
    target = f"at most {most}" if most is not None else f"at least {least}" if least else ""
    print(f"{name:<58}{value:>9.2f}  {target}{'' if met else '  MISSED'}", flush=True)
    return met
