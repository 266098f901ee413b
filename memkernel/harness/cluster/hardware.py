"""The kinds of device that a cluster's nodes offer, and the choice of one for a run."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from memkernel.errors import InputError
from memkernel.identity.hardware import includes, spelling
from memkernel.records import Language

_NEEDS = {"c": "cc", "cuda": "nvcc"}


class Kind(NamedTuple):
    """Devices that can stand in for each other. A CPU is a whole node's, so its size counts."""

    name: str
    gpu: bool
    cpus: int = 0  # as Ray counts them
    cores: int = 0

    def __str__(self) -> str:
        return self.name if self.gpu else f"{self.name} ({min(self.cpus, self.cores)}-core)"


@dataclass(frozen=True)
class Node:
    id: str
    cpu: Kind
    gpu: Kind | None
    gpus: int
    tools: tuple[str, ...]

    def devices(self, language: Language) -> Counter[Kind]:
        found: Counter[Kind] = Counter()
        if language != "c" or "cc" in self.tools:
            found[self.cpu] = 1
        if self.gpu and language != "c" and (language != "cuda" or "nvcc" in self.tools):
            found[self.gpu] = self.gpus
        return found


def choose(nodes: Collection[Node], language: Language, hardware: str | None) -> Kind:
    """A GPU where the language can use one; then the closest name, and the most devices."""
    counts = sum((node.devices(language) for node in nodes), Counter[Kind]())
    # With no GPU anywhere, such kernels are checked on a CPU, as they would be locally.
    needs_gpu = language in ("triton", "cuda") and (hardware or any(node.gpu for node in nodes))
    able = (kind for kind in counts if kind.gpu or not needs_gpu)
    kinds = [kind for kind in able if not hardware or includes(hardware, kind.name)]
    if not kinds:
        wanted = f"has {hardware} for" if hardware else "can run"
        raise InputError(
            f"no node of the Ray cluster {wanted} {language} kernels; "
            f"it has {_inventory(nodes, language)}"
        )
    words = {*spelling(hardware or "").split()}
    return max(kinds, key=lambda k: (k.gpu, words <= {*spelling(k.name).split()}, counts[k], k))


def _inventory(nodes: Collection[Node], language: Language) -> str:
    counts: Counter[str] = Counter()
    for node in nodes:
        tool = _NEEDS.get(language)
        lacks = f" without {tool}" if tool and tool not in node.tools else ""
        counts[f"{node.cpu}{lacks * (language == 'c')}"] += 1
        if node.gpu:
            counts[f"{node.gpu}{lacks * (language == 'cuda')}"] += node.gpus
    listed = (f"{count} x {name}" for name, count in sorted(counts.items()))
    return ", ".join(listed) or "no node that offers CPUs"
