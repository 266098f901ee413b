"""A softmax in plain C, as a person might first write it.

memkernel optimize examples/softmax.py --from examples/kernels/softmax_plain.py
"""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import torch
from torch import nn

SOURCE = r"""
#include <math.h>

void softmax(const float *x, float *y, int rows, int columns) {
    int i, j;
    for (i = 0; i < rows; i++) {
        const float *in = x + (long)i * columns;
        float *out = y + (long)i * columns;

        // Subtracting the maximum keeps exp from overflowing.
        float max = in[0];
        for (j = 1; j < columns; j++)
            if (in[j] > max) max = in[j];

        float sum = 0;
        for (j = 0; j < columns; j++)
            sum += exp(in[j] - max);

        for (j = 0; j < columns; j++)
            out[j] = exp(in[j] - max) / sum;
    }
}
"""

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "softmax.c").write_text(SOURCE)
    command = ["cc", "-O2", "-fPIC", "-shared", "softmax.c", "-o", "softmax.so", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    softmax = ctypes.CDLL(f"{folder}/softmax.so").softmax
softmax.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_int]


class ModelNew(nn.Module):
    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        softmax(x.data_ptr(), y.data_ptr(), x.numel() // x.shape[-1], x.shape[-1])
        return y
