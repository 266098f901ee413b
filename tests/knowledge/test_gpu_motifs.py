"""The starter motifs for GPUs, with the real compiler and Triton's interpreter."""

import os
import shutil
import subprocess
import sys
import tomllib
from importlib.resources import files
from typing import get_args

import pytest

from memkernel import Memory, Motif
from memkernel.code.tags import kernel_tags
from memkernel.code.techniques import TECHNIQUES
from memkernel.records import Bottleneck, Profile


def starters(language):
    text = (files("memkernel.knowledge") / "starter" / f"{language}.toml").read_text()
    return [Motif(**table) for table in tomllib.loads(text)["motif"]]


@pytest.mark.parametrize("motif", starters("cuda") + starters("triton"), ids=lambda m: m.id)
def test_a_motif_is_offered_for_its_before(motif):
    before, after = (kernel_tags(code, motif.language) for code in (motif.before, motif.after))
    assert motif.technique in TECHNIQUES
    assert set(motif.requires) <= before
    assert not before & set(motif.excludes)
    assert {tag for tag in motif.excludes if tag.startswith("uses:")} <= after


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_the_cuda_examples_compile(tmp_path):
    codes = [code for motif in starters("cuda") for code in (motif.before, motif.after)]
    source = "".join(f"namespace n{i} {{\n{code}}}\n" for i, code in enumerate(codes))
    (tmp_path / "all.cu").write_text(source)
    subprocess.run(["nvcc", "-cubin", "-Werror=all-warnings", "all.cu"], cwd=tmp_path, check=True)
    assert (tmp_path / "all.cubin").exists()


def test_the_triton_examples_give_equal_results(tmp_path):
    script = "import torch, triton, triton.language as tl\nx = torch.rand(3, 700)\n"
    for motif in starters("triton"):
        script += f"{motif.before}\nold = run(x)\n{motif.after}\n"
        script += f"torch.testing.assert_close(run(x), old, msg={motif.id!r})\n"
    (tmp_path / "all.py").write_text(script)
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    assert subprocess.run([sys.executable, tmp_path / "all.py"], env=environment).returncode == 0


@pytest.mark.parametrize("language", ["cuda", "triton"])
def test_the_bottleneck_decides_what_is_offered(language):
    with Memory() as memory:
        offered = {
            bottleneck: memory.suggest(
                "a slow kernel", language=language, profile=Profile(bottleneck=bottleneck), k=9
            ).items
            for bottleneck in get_args(Bottleneck)
        }
    assert all(offered.values())
    assert [item.motif.id for item in offered["launch"]] == [f"{language}-fuse"]
    assert f"{language}-fuse" not in [item.motif.id for item in offered["compute"]]
