"""Softmax over each row."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=-1)


rows = 4096
columns = 1024


def get_inputs():
    return [torch.randn(rows, columns)]


def get_init_inputs():
    return []
