"""Facts about this machine, and the lock that lets one timing at a time use a device."""

import fcntl
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

_held: ContextVar[frozenset[str]] = ContextVar("held", default=frozenset())


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def _field(path: str, name: str) -> str:
    rows = (line.partition(":") for line in _read(path).splitlines())
    return next((value.strip() for key, _, value in rows if key.strip() == name), "")


@cache
def cpu_name() -> str:
    return _field("/proc/cpuinfo", "model name") or f"{platform.machine()} CPU"


def cpus() -> list[int]:
    """The cores that kernels and baselines may use, one thread on each."""
    usable = sorted(os.sched_getaffinity(0))
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = list({_read(siblings.format(cpu)) or str(cpu): cpu for cpu in usable[::-1]}.values())
    return sorted(cores)


def threads() -> int:
    count = len(cpus())
    quota, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    if quota.isdigit():
        count = min(count, int(quota) // int(period))
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        count = min(count, int(asked))
    return max(count, 1)


@cache
def last_level_cache() -> int:
    sizes = map(_read, Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"))
    return max((int(size[:-1]) << 10 for size in sizes if size.endswith("K")), default=32 << 20)


def _cpu_generation() -> str:
    """A cloud's CPU often hides it from its name, and GCC 12 takes Zen 5 for znver3."""
    command = [*(c_compiler() or ["true"]), "-march=native", "-###", "-E", "-xc", os.devnull]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    found = re.search(r'(?:-march=|"-target-cpu" ")(?!native)([\w.-]+)', said)
    numbers = {name: _field("/proc/cpuinfo", name) for name in ("cpu family", "model")}
    facts = [f"{name} {number}" for name, number in numbers.items() if number]
    return ", ".join([*facts, f"{found[1] if found else 'unknown'} to this compiler"])


def cpu_facts() -> dict[str, str]:
    flags = (_field("/proc/cpuinfo", "flags") or _field("/proc/cpuinfo", "Features")).split()
    vectors = ("avx2", "fma", "avx512f", "avx512_bf16", "amx_tile", "asimd", "sve", "sve2")
    folders = sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"))
    data = (folder for folder in folders if _read(folder / "type") != "Instruction")
    caches = (f"L{_read(folder / 'level')} {_read(folder / 'size')}" for folder in data)
    return {
        "generation": _cpu_generation(),
        "OpenMP threads": f"{threads()}, each on a core of its own",
        "vector instructions": " ".join(name for name in vectors if name in flags) or "basic",
        "caches": ", ".join(caches) or "unknown",
    }


def free_memory() -> int:
    free = int(_field("/proc/meminfo", "MemAvailable").split()[0]) << 10
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        if (text := _read(limit)).isdigit():
            free = min(free, int(text) * 3 // 4)
    return free


def c_compiler() -> list[str] | None:
    command = shlex.split(os.environ.get("CC") or "cc")
    return command if command and shutil.which(command[0]) else None


@cache
def _compiler_version(*command: str) -> str:
    lines = subprocess.run([*command, "--version"], capture_output=True, text=True).stdout
    rows = lines.splitlines() or ["unknown"]
    return next((row for row in rows if "release" in row), rows[0])[:200]


def toolchain(language: str) -> dict[str, str]:
    found = {}
    for package in ("torch", *["triton"] * (language == "triton")):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    if language == "c" and (compiler := c_compiler()):
        found["cc"] = _compiler_version(*compiler)
    if language == "cuda" and shutil.which("nvcc"):
        found["nvcc"] = _compiler_version("nvcc")
    return found


@contextmanager
def exclusive(device: str, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Waits for the device. The lock is shared by all users, and ends with its holder."""
    if device in (held := _held.get()):
        yield
        return
    path = Path("/tmp") / f"memkernel-{device}.lock"
    try:
        handle = os.open(path, os.O_RDONLY)  # O_CREAT is refused on another user's file
    except FileNotFoundError:
        handle = os.open(path, os.O_RDONLY | os.O_CREAT)
        with suppress(PermissionError):
            os.fchmod(handle, 0o444)
    try:
        _held.set(held | {device})
        fcntl.flock(handle, mode)
        yield
    finally:
        _held.set(held)
        os.close(handle)


def shared(device: str) -> AbstractContextManager[None]:
    """For work that may run beside other work, but not beside a timing."""
    return exclusive(device, fcntl.LOCK_SH)
