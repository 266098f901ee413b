"""Does a kernel stay inside its tensors? Triton's interpreter checks that by itself."""

import re
import shutil

from memkernel.harness import machine
from memkernel.harness.checks.cases import GIVEN
from memkernel.harness.checks.contestant import Contestant
from memkernel.harness.sandbox.wire import KernelError

EXACT, ALIGNED = 1, 64  # PyTorch aligns a new tensor to 64 bytes, and a kernel may count on it.
SANITIZER = "compute-sanitizer"
_INVALID = re.compile(r"Invalid __(\w+)__ (read|write|atomic) of size \d+")


def check_zones(kernel: Contestant, align: int) -> None:
    faults = []
    for placement in (None,) if kernel.on_gpu else (None, align):
        try:
            with kernel.turn(kernel.reference.case(GIVEN)):
                kernel.process.ask("check_bounds", align=placement)
        except KernelError as error:
            faults.append(error)
    if faults:  # One placement takes a write of zeros for a read, and the other does not.
        raise min(faults, key=lambda e: (e.check != "bounds", "writes" not in e.reason))


def under_tool(kernel: Contestant, tool: str) -> str:
    hold = machine.shared if tool == SANITIZER else machine.exclusive  # It measures nothing.
    with kernel.turn(kernel.reference.case(GIVEN)), hold(kernel.process.cell.lock):
        return str(kernel.process.ask("counters", tool=tool).get("text"))


def sanitize(kernel: Contestant) -> bool:
    """Whether NVIDIA's checker ran to its end. It sees reads too, which zones on a GPU do not."""
    if not (kernel.on_gpu and shutil.which(SANITIZER)):
        return False
    try:
        text = under_tool(kernel, SANITIZER)
    except KernelError:  # It is many times slower, so even a timeout says nothing.
        return False
    return read_sanitizer(text)


def read_sanitizer(text: str) -> bool:
    if not (found := _INVALID.search(text)):
        return "ERROR SUMMARY: 0 errors" in text
    lines = [line.strip("= \r") for line in text[found.start() :].splitlines()[:5]]
    verb = "reads" if found[2] == "read" else "writes"
    reason = f"it {verb} outside its {'tensors' if found[1] == 'global' else f'{found[1]} memory'}"
    raise KernelError("incorrect", "bounds", reason, "\n".join(filter(None, lines))[:2000])
