"""Which techniques a change applies, and on which lines."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from memkernel.code.diff import LineMatcher
from memkernel.code.tags import kernel_tags, sightings
from memkernel.code.techniques import TECHNIQUES, Technique
from memkernel.records import Language

_AKIN = 0.4  # Between kernels that share fewer of their lines, any count differs by chance.


class Focus(NamedTuple):
    """Lines, counted from 0."""

    old: Sequence[int]
    new: Sequence[int]


def applied(
    before: str, after: str, language: Language, note: str = "", host: bool | None = None
) -> dict[str, Focus]:
    """`note` is what its author said. `host` keeps only, or leaves out, those of launching code."""
    old, new = ([line.strip() for line in text.split("\n")] for text in (before, after))
    matcher = LineMatcher(old, new)
    edits = [op for op in matcher.get_opcodes() if op[0] != "equal"]
    note = note if matcher.ratio() >= _AKIN else ""
    removed = {line for _, first, last, _, _ in edits for line in range(first, last)}
    added = {line for _, _, _, first, last in edits for line in range(first, last)}
    found = {}
    for name, technique in TECHNIQUES.items():
        if language in technique.languages and host in (None, technique.host):
            said = bool(
                note and technique.words and re.search(technique.words, note, re.IGNORECASE)
            )
            seen = _evidence(name, technique, before, after, language, said)
            focus = Focus(sorted(removed & {*seen.old}), sorted(added & {*seen.new}))
            # Lines can take on a technique unchanged, as when the loops around them are joined.
            focus = focus if any(focus) or technique.alters else seen
            if any(focus):
                found[name] = focus
    return found


def _evidence(
    name: str, technique: Technique, before: str, after: str, language: Language, said: bool
) -> Focus:
    def places(tag: str) -> Focus:
        return Focus(sightings(tag, before, language), sightings(tag, after, language))

    uses = places(f"uses:{name}")
    if technique.cures:
        fact = places(technique.cures)
        shows = uses.new or not technique.idiom
        had = kernel_tags(before, language).issuperset(technique.requires)
        return Focus(fact.old, uses.new) if had and shows and not fact.new else Focus([], [])
    if len(uses.new) > len(uses.old) and (said or not uses.old):
        return Focus([], uses.new)
    if said and (tag := technique.fewer or technique.more or technique.alters):
        sign = places(tag)
        growth = len(sign.new) - len(sign.old)
        if technique.alters or (growth < 0 if technique.fewer else growth > 0):
            return sign
    return Focus([], [])
