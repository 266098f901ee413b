"""Tunes a Triton softmax at three sizes. After the first, memory picks the configs. Needs a GPU."""

import torch
import triton
import triton.language as tl

import memkernel

CONFIGS = [
    triton.Config({"BLOCK": block}, num_warps=warps)
    for block in (256, 512, 1024, 2048, 4096)
    for warps in (2, 4, 8, 16)
]


@triton.autotune(CONFIGS, key=["columns"], prune_configs_by=memkernel.prune_configs())
@triton.jit
def softmax(x, y, columns: tl.constexpr, BLOCK: tl.constexpr):
    row, peak, total = tl.program_id(0) * columns, -float("inf"), 0.0
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + at, at < columns, -float("inf"))
        higher = tl.maximum(peak, tl.max(values))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(values - higher))
        peak = higher
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + at, at < columns)
        tl.store(y + row + at, tl.exp(values - peak) / total, at < columns)


if __name__ == "__main__":
    for columns in (3000, 5000, 8000):
        x = torch.randn(4096, columns, device="cuda")
        softmax[(len(x),)](x, y := torch.empty_like(x), columns)
        torch.testing.assert_close(y, x.softmax(1))
        print(f"{columns} columns: benchmarked {len(softmax.configs_timings)} of {len(CONFIGS)}")
