"""Finds what Triton's interpreter computes wrongly. Imported once the interpreter is on."""

from contextlib import suppress
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.errors import InterpreterError


def _probe(a: Any, b: Any, out: Any, FEATURE: tl.constexpr) -> None:
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    x, y = tl.load(a + at), tl.load(b + at)
    if FEATURE == "dot":
        tl.store(out + at, tl.dot(x, y))
    elif FEATURE == "arithmetic":
        tl.store(out + at, x * y + x)
    else:
        tl.store(out + at, x.to(tl.float32) / 3)


def broken(dtype: str) -> list[str]:
    """Which of `dot`, `arithmetic` and `rounding` cannot be trusted in this dtype."""
    torch.manual_seed(0)
    a, b = (torch.rand(16, 16).to(getattr(torch, dtype)) for _ in range(2))
    faults = []
    expected = {"dot": a.float() @ b.float(), "arithmetic": a * b + a, "rounding": a.float() / 3}
    for feature, right in expected.items():
        out = torch.zeros_like(a)
        with suppress(InterpreterError):
            triton.jit(_probe)[(1,)](a, b, out, feature)
        if not torch.allclose(out, right.to(a.dtype), 0 if feature == "rounding" else 0.02, 0):
            faults.append(feature)
    return faults
