"""The part of a kernel that a change touched."""

from difflib import SequenceMatcher
from textwrap import dedent

from memkernel.records import Language

MAX_LINES = 40
MAX_WIDTH = 160
_CONTEXT = 2


def excerpt(before: str, after: str, language: Language) -> tuple[str, str]:
    """The changed lines with a little context, old and new. Both are empty if only layout moved."""
    old, new = _lines(before), _lines(after)
    # Indentation is meaning in Python, and noise in C.
    key = str.rstrip if language in ("triton", "torch") else str.strip
    matcher = SequenceMatcher(None, [key(line) for line in old], [key(line) for line in new])
    hunks = list(matcher.get_grouped_opcodes(_CONTEXT))
    return (
        _shorten([old[hunk[0][1] : hunk[-1][2]] for hunk in hunks]),
        _shorten([new[hunk[0][3] : hunk[-1][4]] for hunk in hunks]),
    )


def _lines(source: str) -> list[str]:
    return [line.rstrip() for line in source.splitlines() if line.strip()]


def _shorten(hunks: list[list[str]]) -> str:
    lines = "\n...\n".join(dedent("\n".join(hunk)) for hunk in hunks).splitlines()
    if len(lines) > MAX_LINES:
        lines = [*lines[: MAX_LINES - 1], "..."]
    return "\n".join(line[:MAX_WIDTH] for line in lines)
