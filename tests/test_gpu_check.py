"""`make gpu-check` runs on hosts where nothing of ours is installed."""

import re
import shlex
import subprocess
import sys
import tomllib

from tests.test_docs import ROOT

BARE = """
import sys
sys.modules.update(dict.fromkeys({absent}))
import benchmarks.gpu, pytest
sys.exit(pytest.main([*sys.argv[1:], "--collect-only"]))
"""


def test_it_needs_only_what_comes_with_torch():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = {re.match(r"[\w-]+", need)[0].replace("-", "_") for need in needs}
    absent = names - {"torch", "triton", "numpy", "sympy", "jinja2", "filelock", "pygments"}
    [arguments] = re.findall(r"GPU_PYTHON\) -m pytest (.+)", (ROOT / "Makefile").read_text())
    command = [sys.executable, "-c", BARE.format(absent=absent), *shlex.split(arguments)]
    bare = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=ROOT, env=bare, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
