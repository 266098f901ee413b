"""The transfer benchmark stands in for the harness, so it must keep up with the loop."""

import json
import subprocess
import sys

import pytest

from benchmarks.catalogue import problem
from tests.test_docs import ROOT


@pytest.mark.slow
def test_every_policy_meets_a_problem_of_each_half(tmp_path):
    (level := tmp_path / "level1").mkdir()
    (level / "5_scale.py").write_text(problem("return x * 3"))
    (level / "19_relu.py").write_text(problem("return x.relu()"))
    options = "--seeds", "1", "--budget", "1", "--json", tmp_path / "figures.json"
    command = [sys.executable, ROOT / "benchmarks/transfer.py", tmp_path, *options]
    subprocess.run(command, check=True)
    figures = json.loads((tmp_path / "figures.json").read_text())["all"]
    assert {"no memory", "similarity", "fixed order", "learned values"} <= figures.keys()
    assert all(row["by_problem"].keys() == {"5_scale", "19_relu"} for row in figures.values())
