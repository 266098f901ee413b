"""Log-probabilities from each row of logits."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, logits):
        return torch.log_softmax(logits, dim=-1)


tokens = 1024
vocabulary = 2048


def get_inputs():
    return [torch.randn(tokens, vocabulary)]


def get_init_inputs():
    return []
