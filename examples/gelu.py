"""A bias and the tanh form of GELU, as after a GPT-2 block's first linear layer."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(hidden))

    def forward(self, x):
        return nn.functional.gelu(x + self.bias, approximate="tanh")


tokens = 1024
hidden = 3072


def get_inputs():
    return [torch.randn(tokens, hidden)]


def get_init_inputs():
    return [hidden]
