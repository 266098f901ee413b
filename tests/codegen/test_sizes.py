"""The rule that reduces benchmark problems."""

from benchmarks.sizes import reduced

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = {layer}

    def forward(self, x, *others):
        return sum(others, self.layer(x))

{sizes}

def get_inputs():
    return [{inputs}]

def get_init_inputs():
    return []
"""


def reduce(sizes, inputs, layer="torch.relu"):
    return reduced(PROBLEM.format(sizes=sizes, inputs=inputs, layer=layer))


def test_small_axes_and_odd_sizes_survive():
    sizes = reduce("batch = 16\nshape = (4096, 4095)", "torch.rand(batch, *shape)")
    assert sizes == {"shape": [512, 511]}


def test_sizes_that_must_agree_shrink_together():
    sizes = reduce("rows = 32768\ncolumns = 32768", "torch.rand(rows, columns), torch.rand(rows)")
    assert sizes == {"rows": 2048, "columns": 2048}


def test_groups_stay_wide():
    layer = "torch.nn.GroupNorm(groups, width)"
    sizes = reduce("rows = 8192\nwidth = 8192\ngroups = 2048", "torch.rand(rows, width)", layer)
    assert sizes["width"] // sizes["groups"] >= 8


def test_operations_are_bounded_too():
    sizes = reduce("n = 2048", "torch.rand(n, n)", "torch.nn.Linear(n, n)")
    assert sizes == {"n": 512}
