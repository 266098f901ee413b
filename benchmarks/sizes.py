"""The rule that reduces a KernelBench problem to about 4M elements.

A problem's sizes are its module-level integers, and tuples of them, that derive from no other name.
While its largest tensor (input, weight or intermediate) has over 2^22 elements, or its matmuls and
convolutions take over 2^30 operations, halve the largest size, the first of equals. An odd size
stays odd. If that breaks the model or saves nothing, halve the equals together, or else move on to
the next largest. So the small axes, such as a batch of 16 or 3 channels, are the last to shrink.
A number of groups ranks as 16 times its value, or GroupNorm would be left with groups of one.
"""

import ast
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from memkernel.harness.sizes import with_sizes

MAX_ELEMENTS = 2**22
MAX_FLOPS = 2**30
GROUP_WIDTH = 16

Sizes = dict[str, Any]


def reduced(source: str, elements: int = MAX_ELEMENTS, flops: int = MAX_FLOPS) -> Sizes:
    """The `--set` overrides for a problem. This runs its source, on tensors that hold no data."""
    sizes = original = _sizes(source)
    cost = _cost(source, sizes)
    while cost[0] > elements or cost[1] > flops:
        for trial in _halvings(sizes):
            try:
                cheaper = _cost(source, trial)
            except (RuntimeError, ValueError, AssertionError):
                continue
            if cheaper[1:] < cost[1:]:
                sizes, cost = trial, cheaper
                break
        else:
            break
    return {name: value for name, value in sizes.items() if value != original[name]}


def _halvings(sizes: Sizes) -> Iterator[Sizes]:
    ranks = {
        (size * GROUP_WIDTH if "group" in name else size, size)
        for name, value in sizes.items()
        for size in tree_leaves(value)
        if size > 3
    }
    for rank, size in sorted(ranks, reverse=True):
        names = [name for name in sizes if ("group" in name) == (rank != size)]
        equals = {n: _halved(sizes[n], size) for n in names if size in tree_leaves(sizes[n])}
        yield from (sizes | {name: value} for name, value in equals.items())
        yield sizes | equals


def _halved(value: Any, size: int) -> Any:
    if isinstance(value, list):
        return [_halved(item, size) for item in value]
    return size // 2 | size % 2 if value == size else value


def _sizes(source: str) -> Sizes:
    values: Sizes = {}
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Assign):
            parts = ast.walk(statement.value)
            if not any(isinstance(part, ast.Name) for part in parts):
                exec(ast.unparse(statement), {}, values)
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if all(type(leaf) is int for leaf in tree_leaves(value))
    }


def _cost(source: str, sizes: Sizes) -> tuple[int, int, int]:
    """Elements of the largest tensor, operations, and elements of all tensors."""
    problem: dict[str, Any] = {}
    with torch.device("meta"), torch.no_grad(), _Elements() as elements:
        exec(with_sizes(source, sizes), problem)
        model = problem["Model"](*problem["get_init_inputs"]())
        with FlopCounterMode(display=False) as flops:
            model(*problem["get_inputs"]())
    return max(elements.counts), flops.get_total_flops(), sum(elements.counts)


class _Elements(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts = [0]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.counts += [x.numel() for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        return result
