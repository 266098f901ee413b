"""Uses an installed memkernel, with no extras, in each way that needs a file of the package."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

import memkernel

ROOT = Path(__file__).parents[1]
COMMAND = Path(sys.executable).with_name("memkernel")
PROBLEM = ROOT / "examples" / "softmax.py", "--set", "rows=16"


def run(*arguments, status=0):
    done = subprocess.run([COMMAND, *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def files(folder):
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in found if "__pycache__" not in path.parts}


package = Path(memkernel.__file__).parent
assert ROOT not in package.parents and files(package) == files(ROOT / "memkernel")
for name in [name for name in os.environ if name.startswith("MEMKERNEL_")]:
    del os.environ[name]
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    os.environ["MEMKERNEL_HOME"] = "home"
    assert json.loads(run("suggest", "softmax is slow", "--json"))["items"]
    kernel = ROOT / "examples" / "kernels" / "softmax_plain.py"
    assert json.loads(run("verify", *PROBLEM, kernel, "--json"))["verdict"] == "passed"
    assert "ModelNew" in run("optimize", *PROBLEM, "--model", "openai/any", "--dry-run")
    assert "memkernel[ray]" in run("verify", *PROBLEM, kernel, "--ray", "127.0.0.1:1", status=2)
    with subprocess.Popen([COMMAND, "serve", "--port", "0", "--json"], stdout=-1) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            with httpx.Client(base_url=url, timeout=60, follow_redirects=True) as browser:
                page = browser.get("/", headers={"Accept": "text/html"}).text
                [style] = re.findall(r'rel="stylesheet" href="(.*?)"', page)
                assert 'type="password"' in page and browser.get(style).is_success
        finally:
            server.terminate()
    os.environ["MEMKERNEL_DATABASE_URL"] = "postgresql://127.0.0.1:1/none"
    assert "memkernel[postgres]" in run("list", status=2)
print(f"memkernel {memkernel.__version__} works from {package}")
