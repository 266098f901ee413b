"""Shared words, for the jargon that the embedding model has never met: `expf`, `omp`, `tl.dot`."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache

from memkernel.code.techniques import TECHNIQUES
from memkernel.records import Motif

_STEM = 6  # Letters kept, so that `vectorize` meets `vectorised`.
_IN_CODE = 0.6  # A word found only in a motif's example says less than one in its prose.


def overlap(text: str, motifs: Sequence[Motif]) -> list[float]:
    """For each motif, the share of the text's words that it has, rare words counting most."""
    prose = [_stems(_prose(motif)) for motif in motifs]
    code = [_stems(f"{motif.before} {motif.after}") for motif in motifs]
    shares, total = [0.0] * len(motifs), 0.0
    for stem in sorted(_stems(text)):
        hits = [
            1 if stem in p else _IN_CODE * (stem in c) for p, c in zip(prose, code, strict=True)
        ]
        rarity = math.log(1 + len(motifs) / max(sum(map(bool, hits)), 1))
        shares = [share + rarity * hit for share, hit in zip(shares, hits, strict=True)]
        total += rarity
    return [share / (total or 1) for share in shares]


def _prose(motif: Motif) -> str:
    technique = TECHNIQUES.get(motif.technique)
    about = technique.description if technique else ""
    return f"{motif.technique} {about} {motif.title} {motif.symptom}"


@lru_cache(maxsize=4096)
def _stems(text: str) -> frozenset[str]:
    words = re.findall(r"[a-z]{3,}|\d{2,}", text.lower())
    return frozenset(re.sub(r"(?<=...)(ing|ed|es|e|s)$", "", word)[:_STEM] for word in words)
