"""A CUDA kernel for examples/softmax.py: one warp for each row. It needs only nvcc."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import torch

SOURCE = r"""
#include <math.h>
#define ROWS_PER_BLOCK 8

__global__ void softmax_rows(const float *x, float *y, long rows, long cols) {
    const long row = (long)blockIdx.x * ROWS_PER_BLOCK + threadIdx.y;
    if (row >= rows) return;
    x += row * cols;
    y += row * cols;
    float peak = -INFINITY, sum = 0.0f;
    for (long j = threadIdx.x; j < cols; j += 32) peak = fmaxf(peak, x[j]);
    for (int d = 16; d; d /= 2) peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, d));
    for (long j = threadIdx.x; j < cols; j += 32) sum += expf(x[j] - peak);
    for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(0xffffffff, sum, d);
    for (long j = threadIdx.x; j < cols; j += 32) y[j] = expf(x[j] - peak) / sum;
}

extern "C" int softmax(const float *x, float *y, long rows, long cols, cudaStream_t stream) {
    const unsigned blocks = (rows + ROWS_PER_BLOCK - 1) / ROWS_PER_BLOCK;
    softmax_rows<<<blocks, dim3(32, ROWS_PER_BLOCK), 0, stream>>>(x, y, rows, cols);
    return cudaGetLastError();
}
"""

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "softmax.cu").write_text(SOURCE)
    flags = ["-O3", "-shared", "-Xcompiler", "-fPIC"]
    if torch.cuda.is_available():
        flags.append("-arch=sm_{}{}".format(*torch.cuda.get_device_capability()))
    subprocess.run(["nvcc", *flags, "softmax.cu", "-o", "softmax.so"], cwd=folder, check=True)
    softmax = ctypes.CDLL(f"{folder}/softmax.so").softmax
softmax.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_long] * 2 + [ctypes.c_void_p]


class ModelNew(torch.nn.Module):
    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        stream = torch.cuda.current_stream().cuda_stream
        if status := softmax(x.data_ptr(), y.data_ptr(), *x.shape, stream):
            raise RuntimeError(f"CUDA error {status}")
        return y
