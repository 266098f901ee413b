"""Finds ladders: numbered files or functions that are versions of one kernel."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from memkernel.code.functions import Function
from memkernel.ingest.repositories.pairs import similarity

# Numbers that count something other than versions.
_NOT_A_STEP = re.compile(
    r"(stage|phase|pass|part|level|layer|problem|sample|fp|bf|int|float|half|sm|dim|log|exp"
    r"|(^|_)[a-uw-z]|\dx)[-_]?$",
    re.IGNORECASE,
)
_HIGHEST, _WIDEST_GAP = 99, 5
_RELATED = 0.45


@dataclass(frozen=True)
class Step:
    number: int
    name: str  # of its file or its function
    path: Path
    text: str  # the whole file
    kernel: Function


@dataclass(frozen=True)
class Ladder:
    name: str
    steps: tuple[Step, ...]


def find_ladders(files: Mapping[Path, tuple[str, list[Function]]]) -> Iterator[Ladder]:
    by_folder = defaultdict(list)
    for path, (text, kernels) in files.items():
        yield from _ladders(path, [Step(0, k.name, path, text, k) for k in kernels])
        # A file's GPU kernel, or else its largest.
        main = max(kernels, key=lambda k: (k.language != "c", not k.called, len(k.code.text)))
        by_folder[path.parent].append(Step(0, path.stem, path, text, main))
    for folder, steps in by_folder.items():
        yield from _ladders(folder, steps)


def _ladders(place: Path, candidates: list[Step]) -> Iterator[Ladder]:
    groups: dict[str, list[Step]] = defaultdict(list)
    for step in candidates:
        for found in re.finditer(r"\d+(?!\d|x\d|[dD](?![a-z]))", step.name):
            prefix = step.name[: found.start()]
            if int(found[0]) <= _HIGHEST and not _NOT_A_STEP.search(prefix):
                groups[prefix].append(Step(int(found[0]), *list(vars(step).values())[1:]))
    by_name = {step.name: step for step in candidates[::-1]}
    for prefix, group in groups.items():
        # Of two with one number, the plainer name is the step and the other a variant.
        group.sort(key=lambda step: (step.number, -len(step.name)))
        steps = list({step.number: step for step in group}.values())
        steps[:0] = _start(prefix, steps[0].number, groups, by_name)
        gaps = [b.number - a.number for a, b in pairwise(steps)]
        related = [similarity(a.kernel, b.kernel) >= _RELATED for a, b in pairwise(steps)]
        if gaps and max(gaps) <= _WIDEST_GAP and sum(related) * 2 > len(related):
            yield Ladder(f"{place}/{prefix}", tuple(steps))


def _start(
    prefix: str, first: int, groups: Mapping[str, list[Step]], by_name: Mapping[str, Step]
) -> list[Step]:
    """The step that a ladder branches from: `gemm2` before `gemm_4x4_3`, or `f` before `f_v2`."""
    trunks = (groups.get(prefix[:length], []) for length in range(len(prefix)))
    before = [step for group in trunks for step in group if step.number == first - 1]
    stem = re.sub(r"[-_]*(v|ver|version|opt)?[-_]?$", "", prefix)
    plain = [by_name[name] for name in (stem, f"{stem}_naive") if name in by_name and first]
    return before[:1] or [Step(first - 1, *list(vars(step).values())[1:]) for step in plain[:1]]
