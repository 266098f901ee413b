"""Shared words, for the jargon that the embedding model has never met: `expf`, `omp`, `tl.dot`."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache

from memkernel.code.techniques import TECHNIQUES
from memkernel.records import Motif

_STEM = 6  # Letters kept, so that `vectorize` meets `vectorised`.
_IN_CODE = 0.6  # A word found only in a motif's example says less than one in its prose.
_WORD = re.compile(r"[a-z]{3,}|\d{2,}")
Words = tuple[frozenset[str], frozenset[str]]  # The stems of a motif's prose, and of its code.


def words_of(motif: Motif) -> Words:
    return _stems(_prose(motif)), _stems(f"{motif.before} {motif.after}")


def overlap(text: str, motifs: Sequence[Words]) -> list[float]:
    """For each motif, the share of the text's words that it has, rare words counting most."""
    shares, total = [0.0] * len(motifs), 0.0
    for stem in sorted(_stems(text)):
        hits = [1 if stem in prose else _IN_CODE * (stem in code) for prose, code in motifs]
        rarity = math.log(1 + len(motifs) / max(sum(map(bool, hits)), 1))
        shares = [share + rarity * hit for share, hit in zip(shares, hits, strict=True)]
        total += rarity
    return [share / (total or 1) for share in shares]


def _prose(motif: Motif) -> str:
    technique = TECHNIQUES.get(motif.technique)
    about = technique.description if technique else ""
    return f"{motif.technique} {about} {motif.title} {motif.symptom}"


def _stems(text: str) -> frozenset[str]:
    return frozenset({*map(_stem, {*_WORD.findall(text.lower())})})


@lru_cache(maxsize=8192)
def _stem(word: str) -> str:
    return re.sub(r"(?<=...)(ing|ed|es|e|s)$", "", word)[:_STEM]
