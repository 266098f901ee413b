"""The part of a kernel that a change touched."""

import re
from collections.abc import Iterable, Sequence
from difflib import Match, SequenceMatcher
from textwrap import dedent

from rapidfuzz.distance import Indel, Levenshtein

from memkernel.records import Language

MAX_LINES = 40
MAX_WIDTH = 160
_CONTEXT = 2
_WORD = re.compile(r"\w+|[-+*/]?=|\[")
_WHOLE_HUNK = 12  # lines; of a longer one, only the parts in focus are kept


class LineMatcher(SequenceMatcher[str]):
    """difflib's interface, on an algorithm that is not slowed by lines that repeat."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__()
        self.a, self.b = old, new
        # The longest common subsequence aligns best, but takes memory for each pair of lines.
        algorithm = Indel if len(old) * len(new) < 10**8 else Levenshtein
        blocks = algorithm.editops(old, new).as_matching_blocks()
        self.matching_blocks = [Match(block.a, block.b, block.size) for block in blocks]


def excerpt(before: str, after: str, language: Language) -> tuple[str, str]:
    """The changed lines with a little context, old and new. Both are empty if only layout moved."""
    old, new = _lines(before), _lines(after)
    hunks = list(_matcher(old, new, language).get_grouped_opcodes(_CONTEXT))
    return (
        _shorten([old[hunk[0][1] : hunk[-1][2]] for hunk in hunks]),
        _shorten([new[hunk[0][3] : hunk[-1][4]] for hunk in hunks]),
    )


def focused(
    before: str, after: str, language: Language, focus: Sequence[Sequence[int]]
) -> tuple[str, str]:
    """Only the hunks that hold these old and new lines, for a change that did several things."""
    texts = before.split("\n"), after.split("\n")
    kept: tuple[set[int], set[int]] = set(), set()
    for hunk in _matcher(*texts, language).get_grouped_opcodes(_CONTEXT):
        spans = range(hunk[0][1], hunk[-1][2]), range(hunk[0][3], hunk[-1][4])
        for side, other in ((0, 1), (1, 0)):
            for line in (line for line in focus[side] if line in spans[side]):
                if max(map(len, kept)) >= MAX_LINES - _WHOLE_HUNK:
                    break
                twin = _most_similar(texts[side][line], texts[other], spans[other])
                for at, centre in ((side, line), (other, twin)):
                    near = (n for n in spans[at] if abs(n - centre) <= _CONTEXT)
                    kept[at].update(spans[at] if max(map(len, spans)) <= _WHOLE_HUNK else near)
    old, new = (_shorten(_runs(text, lines)) for text, lines in zip(texts, kept, strict=True))
    return old, new


def _matcher(old: list[str], new: list[str], language: Language) -> LineMatcher:
    # Indentation is meaning in Python, and noise in C.
    key = str.rstrip if language in ("triton", "torch") else str.strip
    return LineMatcher([key(line) for line in old], [key(line) for line in new])


def _most_similar(line: str, others: list[str], among: range) -> int:
    ours = {*_WORD.findall(line)}

    def similarity(number: int) -> float:
        theirs = {*_WORD.findall(others[number])}
        return len(ours & theirs) / (len(ours | theirs) or 1)

    return max(among, key=similarity, default=0)


def _runs(lines: list[str], numbers: Iterable[int]) -> list[list[str]]:
    runs: list[list[str]] = []
    last = None
    for number in sorted(numbers):
        runs += [[]] * (last != number - 1)
        runs[-1].append(lines[number])
        last = number
    return runs


def _lines(source: str) -> list[str]:
    return [line.rstrip() for line in source.splitlines() if line.strip()]


def _shorten(hunks: list[list[str]]) -> str:
    lines = "\n...\n".join(dedent("\n".join(hunk)) for hunk in hunks).splitlines()
    if len(lines) > MAX_LINES:
        lines = [*lines[: MAX_LINES - 1], "..."]
    return "\n".join(line[:MAX_WIDTH] for line in lines)
