"""What is decided before Ray is asked: the address, and the kind of device."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest
from typer.testing import CliRunner

from benchmarks.catalogue import PROBLEMS
from memkernel import InputError
from memkernel.cli.app import app
from memkernel.cli.options import cluster_address
from memkernel.harness.cluster.hardware import Kind, Node, choose
from tests.cluster.conftest import free_port

EPYC, SMALL_EPYC = (Kind("AMD EPYC 9654 96-Core Processor", False, 2 * n, n) for n in (96, 8))
XEON = Kind("Intel(R) Xeon(R) Platinum 8481C CPU @ 2.70GHz", False, 16, 8)
SXM, PCIE, A100 = (Kind(f"NVIDIA {n}", True) for n in ("H100 80GB HBM3", "H100 PCIe", "A100 80GB"))
NODES = [
    Node("1", EPYC, SXM, 4, ("cc", "nvcc")),
    Node("2", SMALL_EPYC, PCIE, 1, ("cc", "nvcc")),
    Node("3", SMALL_EPYC, A100, 8, ("cc",)),
    Node("4", XEON, None, 0, ("cc",)),
]
needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")


@pytest.mark.parametrize(
    ("language", "hardware", "kind"),
    [
        ("c", None, SMALL_EPYC),
        ("c", "xeon", XEON),
        ("triton", None, A100),
        ("triton", "H100", SXM),
        ("triton", "h100-pcie", PCIE),
        ("triton", "sm_90", SXM),
        ("cuda", None, SXM),
        ("torch", None, A100),
        ("torch", "Xeon", XEON),
    ],
)
def test_a_run_gets_one_kind_of_device(language, hardware, kind):
    assert choose(NODES, language, hardware) == choose(NODES[::-1], language, hardware) == kind


@pytest.mark.parametrize(
    ("language", "hardware", "listed"),
    [
        ("triton", "B200", "4 x NVIDIA H100 80GB HBM3"),
        ("triton", "Xeon", "8 x NVIDIA A100"),
        ("c", "H100", r"2 x AMD EPYC 9654 96-Core Processor \(8-core\)"),
        ("cuda", "A100", "A100 80GB without nvcc"),
    ],
)
def test_absent_hardware_is_refused_with_what_there_is(language, hardware, listed):
    with pytest.raises(InputError, match=f"has {hardware} for {language} kernels.*{listed}"):
        choose(NODES, language, hardware)


def test_with_no_gpu_triton_is_checked_on_a_cpu_and_with_no_node_nothing_is():
    assert choose(NODES[3:], "triton", None) == XEON
    with pytest.raises(InputError, match="no node that offers CPUs"):
        choose([], "c", None)


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "relu.py").write_text(PROBLEMS["relu"])

    def run(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
        assert result.exit_code == 2
        return json.loads(result.stdout)["error"]

    return run


@needs_ray
@pytest.mark.parametrize("command", ["optimize relu.py", "ingest . --run", "serve", "mcp"])
def test_an_address_where_nothing_listens(refusal, command, monkeypatch):
    monkeypatch.setenv("MEMKERNEL_RAY", address := f"ray://127.0.0.1:{free_port()}")
    assert f"cannot reach a Ray cluster at {address}: Connection ref" in refusal(*command.split())


@needs_ray
@pytest.mark.parametrize("address", ["local", "http://127.0.0.1:8265", "127.0.0.1:x", "ray://"])
def test_what_is_no_address(refusal, address):
    assert "write ray://HOST:10001" in refusal("serve", "--ray", address)


def test_without_ray_the_extra_is_named(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "memkernel[ray]" in refusal("optimize", "relu.py", "--ray", "127.0.0.1:1")
    assert "--ray needs --run" in refusal("ingest", ".", "--ray", "127.0.0.1:1")


def test_the_option_overrides_the_setting(monkeypatch):
    monkeypatch.setenv("MEMKERNEL_RAY", "ours:1")
    assert list(map(cluster_address, (None, "other:1", ""))) == ["ours:1", "other:1", None]


def test_ray_is_imported_only_when_asked_for():
    code = "import sys, memkernel.cli.runner, memkernel.service.work; print('ray' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
