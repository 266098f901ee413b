"""Tags read from a kernel's source: `uses:<technique>` and `has:<fact>`."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import cast

from ast_grep_py import Config, SgNode

from memkernel.code.build import flags
from memkernel.code.cuda import as_cpp
from memkernel.code.idioms import IDIOMS
from memkernel.code.layout import mask_pragmas
from memkernel.code.loops.affine import tile_of
from memkernel.code.loops.dependence import accesses, is_strided
from memkernel.code.loops.program import TRANSCENDENTAL, Loop, Program, callee
from memkernel.code.loops.reduction import carried
from memkernel.code.loops.values import hot_loops
from memkernel.code.source import pieces
from memkernel.code.syntax import find, in_python, parse
from memkernel.code.techniques import FACTS, SIGNS, TECHNIQUES, Detector
from memkernel.records import Language

# Loop analysis takes time that grows faster than the source, so long files only get the rules.
_MAX_ANALYSED = 20_000
_NAMES = [f"{kind}identifier" for kind in ("", "type_", "field_", "namespace_")]
_NAMES += ["type_qualifier", "ms_restrict_modifier"]
_DETECTORS: dict[str, Detector] = {
    **{f"uses:{name}": technique for name, technique in TECHNIQUES.items()},
    **{f"has:{name}": fact for name, fact in FACTS.items()},
}


def _is_scalar(program: Program, loop: Loop) -> bool:
    """Whether a loop holds something that no compiler vectorises unasked."""
    calls = {callee(call) for call in find(loop.body, "call_expression")} & TRANSCENDENTAL
    floating = any(v and not v.is_integer for v in carried(program, loop))
    return "simd" not in loop.directive and bool(calls or floating)


ANALYSES: dict[str, Callable[[Program, Loop], bool]] = {
    "reduces": lambda program, loop: bool(carried(program, loop)),
    "strided": lambda program, loop: any(
        is_strided(program, access, loop) for access in accesses(program, loop)
    ),
    "scalar": _is_scalar,
    "tiled": lambda program, loop: any(
        tile_of(program, each) not in (None, each.parent) for each in loop.outwards()
    ),
}


@lru_cache(maxsize=256)
def kernel_tags(source: str, language: Language) -> frozenset[str]:
    """Takes any text: a whole file, a snippet, or something that does not parse."""
    return frozenset(tag for tag in _DETECTORS if sightings(tag, source, language))


def techniques_in(source: str, language: Language) -> tuple[str, ...]:
    return tuple(name for name in TECHNIQUES if f"uses:{name}" in kernel_tags(source, language))


@lru_cache(maxsize=2048)
def sightings(tag: str, source: str, language: Language) -> Sequence[int]:
    """The line, counted from 0, of each place where a tag or a sign is found."""
    detector = _DETECTORS.get(tag) or SIGNS[tag]
    if language not in detector.languages:
        return []
    found = [code.line + line for code in _read(source, language) for line in code.find(detector)]
    for flag in flags(source).intersection(detector.flags) if detector.flags else ():
        found.append(source.count("\n", 0, source.find(flag)))
    return sorted(found)


@lru_cache(maxsize=16)
def _read(source: str, language: Language) -> "list[_Code]":
    if language in ("triton", "torch"):
        return [_Code(source, language, 0)]
    return [_Code(p.text, language, source.count("\n", 0, p.start)) for p in pieces(source)]


class _Code:
    def __init__(self, text: str, language: Language, line: int) -> None:
        self.line, self.python = line, language in ("triton", "torch")
        plain = as_cpp(text) if language == "cuda" else text
        self.root = parse(plain, "python" if self.python else "cpp")
        self.tidy = self.root if self.python else parse(mask_pragmas(plain))
        self.analysed = len(text) <= _MAX_ANALYSED
        self.readable = not self.python or in_python(self.root)
        self.answers = _analyse(text) if language == "c" and self.analysed else {}
        self.names = defaultdict(list)
        named = ["identifier"] if self.python else _NAMES
        for node in find(self.root if self.python else parse(text), *named):
            self.names[node.text()].append(node)

    def find(self, detector: Detector) -> list[int]:
        nodes = list(self.answers.get(detector.analysis or "", ()))
        if detector.names:
            named = filter(re.compile(detector.names).search, self.names)
            nodes += [node for name in named for node in self.names[name]]
        if rules := detector.python if self.python else detector.c:
            nodes += self.root.find_all(cast(Config, {"rule": {"any": list(rules)}}))
        if detector.idiom and self.analysed and self.readable:
            with suppress(RecursionError):
                nodes += IDIOMS[detector.idiom](self.tidy)
        return [node.range().start.line for node in nodes]


def _analyse(text: str) -> dict[str, list[SgNode]]:
    try:
        program = Program(text)
        loops = hot_loops(program)
        return {name: [x.node for x in loops if ask(program, x)] for name, ask in ANALYSES.items()}
    except RecursionError:
        return {}
