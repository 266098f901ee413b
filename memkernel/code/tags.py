"""Tags read from a kernel's source: `uses:<technique>` and `has:<fact>`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, cast

from ast_grep_py import Config, SgNode

from memkernel.code.build import flags
from memkernel.code.loops.affine import tile_of
from memkernel.code.loops.dependence import accesses, is_strided
from memkernel.code.loops.program import TRANSCENDENTAL, Loop, Program, callee
from memkernel.code.loops.reduction import carried
from memkernel.code.loops.values import hot_loops
from memkernel.code.source import pieces
from memkernel.code.syntax import find, parse
from memkernel.code.techniques import FACTS, TECHNIQUES, Detector
from memkernel.records import Language

# Loop analysis takes time that grows faster than the source, so long files only get the rules.
_MAX_ANALYSED = 20_000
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
    if language in ("triton", "torch"):
        roots = [parse(source, "python")]
        return frozenset(tag for tag, d in _DETECTORS.items() if _matches(d.python, roots))
    texts = [piece.text for piece in pieces(source)]
    roots, given = [parse(text) for text in texts], flags(source)
    answers = {name for text in texts for name in _analyse(text)}
    return frozenset(
        tag
        for tag, d in _DETECTORS.items()
        if d.analysis in answers or given.intersection(d.flags) or _matches(d.c, roots)
    )


def _analyse(text: str) -> set[str]:
    if len(text) > _MAX_ANALYSED:
        return set()
    try:
        program = Program(text)
        loops = hot_loops(program)
        return {name for name, ask in ANALYSES.items() if any(ask(program, x) for x in loops)}
    except RecursionError:
        return set()


def _matches(rules: tuple[dict[str, Any], ...], roots: list[SgNode]) -> bool:
    config = cast(Config, {"rule": {"any": list(rules)}})
    return bool(rules) and any(root.find(config) for root in roots)
