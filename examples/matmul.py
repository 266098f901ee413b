"""A tall matrix times a small one."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, a, b):
        return a @ b


m = 8192
k = 128
n = 256


def get_inputs():
    return [torch.randn(m, k), torch.randn(k, n)]


def get_init_inputs():
    return []
