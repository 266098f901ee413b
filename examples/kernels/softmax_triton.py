"""A Triton kernel for examples/softmax.py: one program for each row."""

import torch
import triton
import triton.language as tl

NUM_WARPS = 4


@triton.jit
def softmax_rows(x_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    inside = offsets < cols
    start = tl.program_id(0).to(tl.int64) * cols
    x = tl.load(x_ptr + start + offsets, mask=inside, other=-float("inf")).to(tl.float32)
    e = tl.exp(x - tl.max(x, axis=0))
    tl.store(y_ptr + start + offsets, e / tl.sum(e, axis=0), mask=inside)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        assert x.is_cuda
        x = x.contiguous()
        y = torch.empty_like(x)
        rows, cols = x.shape
        softmax_rows[(rows,)](x, y, cols, BLOCK=triton.next_power_of_2(cols), num_warps=NUM_WARPS)
        return y
