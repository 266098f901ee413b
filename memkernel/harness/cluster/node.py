"""What runs on a node: the same harness and sandbox as anywhere, for one evaluation at a time."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from memkernel.errors import InputError, MemkernelError
from memkernel.harness import machine
from memkernel.harness.cluster.hardware import Kind, Node
from memkernel.harness.evaluator import Evaluator
from memkernel.harness.problem_file import Harness
from memkernel.harness.sandbox import spawner
from memkernel.settings import Settings

_GRACE = 1.0  # seconds


@dataclass(frozen=True)
class Request:
    setting: dict[str, Any]  # for the harness
    hardware: str | None  # what the run's earlier evaluations were on
    gpus: dict[str, int]  # by node; empty if the device is the CPU
    step: Callable[[Evaluator], Any]


@dataclass(frozen=True)
class Answer:
    node: str
    host: str
    seconds: float
    value: Any  # or the MemkernelError that the node met


def describe(id: str, _: list[str], resources: dict[str, float], label: str | None) -> Node:
    """Takes no device, so that it need not wait for one."""
    cpu = Kind(machine.cpu_name(), False, int(resources["CPU"]), len(machine.cpus()))
    gpus = int(resources.get("GPU", 0))
    gpu = Kind(_nvidia_name() or label or "GPU", True) if gpus else None
    tools = {"cc": machine.c_compiler(), "nvcc": shutil.which("nvcc")}
    return Node(id, cpu, gpu, gpus, tuple(name for name, found in tools.items() if found))


def _nvidia_name() -> str | None:
    """Ray's label does not tell an H100 SXM from the slower PCIe card."""
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        names = {*subprocess.check_output(command, text=True, timeout=20).splitlines()}
        return names.pop() if len(names) == 1 else None
    return None


def evaluate(id: str, gpus: list[str], request: Request) -> Answer:
    """It keeps nothing on the device, which is another's as soon as it returns."""
    started = time.monotonic()
    with suppress(OSError):  # for the device's measured ceilings
        Settings().home.mkdir(parents=True, exist_ok=True)
    # Ray leaves all GPUs visible to a task that takes none.
    hiding_gpus = patch.dict(os.environ, CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")
    with _own_cores(gpus[0], request.gpus[id]) if gpus else hiding_gpus:
        zygote = spawner.shared()
        try:
            value = _step(request)
        except MemkernelError as error:
            value = error
        if isinstance(value, InputError) or getattr(value, "verdict", "passed") != "passed":
            # A node that shuts down may kill the kernel or its compiler a moment before us.
            time.sleep(_GRACE)
            if not zygote.current():
                value = MemkernelError("its processes were killed from outside")
    host = f"{socket.gethostname()} (Ray node {id[:8]})"
    return Answer(id, host, time.monotonic() - started, value)


def _step(request: Request) -> Any:
    with Harness(**request.setting) as harness:
        if request.gpus and harness.hardware == machine.cpu_name():
            raise MemkernelError("Ray counts a GPU there, but its torch sees none")
        if request.hardware not in (None, harness.hardware):
            raise MemkernelError(f"its device is {harness.hardware}, not {request.hardware}")
        return request.step(harness)


def introduce(harness: Evaluator) -> tuple[object, ...]:
    return harness.task, harness.hardware, harness.timed


@contextmanager
def _own_cores(gpu: str, count: int) -> Iterator[None]:
    """Or the evaluations on all of a node's GPUs would launch from its first cores."""
    before, cores = os.sched_getaffinity(0), machine.cpus()
    share = max(len(cores) // count, 1)
    first = (int(gpu) % count if gpu.isdecimal() else 0) * share % len(cores)
    os.sched_setaffinity(0, cores[first : first + share])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
