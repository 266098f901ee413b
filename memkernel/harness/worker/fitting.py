"""Finding other sizes for a problem: ones that fit in memory, and odd ones."""

import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from memkernel.harness.sandbox.wire import KernelError, Message
from memkernel.harness.sizes import as_flags
from memkernel.harness.worker.arguments import tensors_in
from memkernel.harness.worker.errors import out_of_memory
from memkernel.harness.worker.problem import SEED, Problem

# What a model raises for sizes that do not suit it, or for a step that needs real values.
_UNSUITED = (RuntimeError, ValueError, AssertionError, IndexError, TypeError, ZeroDivisionError)


@contextmanager
def _allowance(size: int) -> Iterator[None]:
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    soft = used + size if limits[1] == resource.RLIM_INFINITY else min(used + size, limits[1])
    resource.setrlimit(resource.RLIMIT_DATA, (soft, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def _from_shapes(problem: Problem, sizes: dict[str, Any]) -> Message | None:
    with suppress(*_UNSUITED), torch.device("meta"):
        return problem.resized(sizes, "meta").survey()
    return None


def survey(problem: Problem, memory: int) -> Message:
    """Describes a problem of any size, without allocating the tensors of a large one."""
    if problem.device == "cpu":
        # Shape-only tensors import Dynamo, which takes seconds, so a small task skips them.
        try:
            with _allowance(min(memory // 8, 1 << 30)):
                return problem.survey()
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error):
                raise
    return _from_shapes(problem, {}) or problem.survey()


def check_fits(problem: Problem, need: int, memory: int) -> None:
    if need <= memory:
        return
    smaller = _halved(problem, need, min(memory // 4, 4 << 30))
    remedy = f"try {as_flags(smaller)}" if smaller else "make it smaller with --set NAME=VALUE"
    reason = f"checking it needs about {need / 2**30:.1f} GiB and {memory / 2**30:.1f} GiB is free"
    raise KernelError("unsupported", "memory", f"it is too large: {reason}; {remedy}")


def _each(value: Any, change: Callable[[int], int]) -> Any:
    return change(value) if isinstance(value, int) else [change(item) for item in value]


def _largest(value: Any) -> int:
    return value if isinstance(value, int) else max(value)


def _halved(problem: Problem, need: int, target: int) -> dict[str, Any] | None:
    sizes: dict[str, Any] = {}
    while need > target:
        current = problem.resized(sizes, "meta").current_sizes()
        for name in sorted(current, key=lambda name: -_largest(current[name])):
            trial = {**sizes, name: _each(current[name], lambda size: max(size // 2, 1))}
            if (smaller := _from_shapes(problem, trial)) and smaller["need"] < need:
                sizes, need = trial, smaller["need"]
                break
        else:
            return None
    return {**problem.sizes, **sizes}


def odd_sizes(problem: Problem) -> dict[str, Any]:
    """Smaller, odd values for as many of the inputs' sizes as the reference accepts."""

    def shapes(candidate: Problem) -> list[torch.Size]:
        return [tensor.shape for tensor in tensors_in(candidate.inputs(SEED))]

    sizes: dict[str, Any] = {}
    last = shapes(problem)
    for name, value in problem.current_sizes().items():
        if _largest(value) < 8:
            continue  # more often an axis, a stride or a window than a length
        trial = {**sizes, name: _each(value, lambda size: size if size < 8 else size * 5 // 8 | 1)}
        with suppress(*_UNSUITED):
            resized = problem.resized(trial)
            if (new := shapes(resized)) != last:
                resized.survey()
                sizes, last = trial, new
    return sizes
