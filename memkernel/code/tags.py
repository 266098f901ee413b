"""Tags read from a kernel's source: `uses:<technique>` and `has:<fact>`."""

from functools import lru_cache
from typing import Any, cast

from ast_grep_py import Config, SgNode

from memkernel.code.source import is_python, pieces
from memkernel.code.syntax import find, parse
from memkernel.code.techniques import FACTS, TECHNIQUES, Detector
from memkernel.records import Language

_DETECTORS: dict[str, Detector] = {
    **{f"uses:{name}": technique for name, technique in TECHNIQUES.items()},
    **{f"has:{name}": fact for name, fact in FACTS.items()},
}


@lru_cache(maxsize=256)
def kernel_tags(source: str, language: Language) -> frozenset[str]:
    """Takes any text: a whole file, a snippet, or something that does not parse."""
    if language in ("triton", "torch"):
        roots = [parse(source, "python")]
        return frozenset(tag for tag, d in _DETECTORS.items() if _matches(d.python, roots))
    roots = [parse(piece.text) for piece in pieces(source)]
    strings = find(parse(source, "python"), "string_content") if is_python(source) else []
    flags = {word for node in strings for word in node.text().split()}
    return frozenset(
        tag
        for tag, detector in _DETECTORS.items()
        if flags.intersection(detector.flags) or _matches(detector.c, roots)
    )


def _matches(rules: tuple[dict[str, Any], ...], roots: list[SgNode]) -> bool:
    config = cast(Config, {"rule": {"any": list(rules)}})
    return bool(rules) and any(root.find(config) for root in roots)
