"""Whether a question is about kernels at all.

Similarity alone cannot say: "my kernel is slow" is no nearer to a motif than "tiles for a bathroom"
is. So it also counts whether the words are kernel jargon, and whether another subject is near.
"""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from memkernel.code.source import is_python, pieces
from memkernel.code.syntax import find, parse
from memkernel.code.techniques import TECHNIQUES
from memkernel.identity.hardware import model_in
from memkernel.knowledge.stems import stems
from memkernel.learning import constants
from memkernel.retrieval.vectors.embedding import Vectors, load_encoder
from memkernel.retrieval.words import Words

_LOOPS = "for_statement", "for_range_loop", "while_statement", "do_statement"


def is_kernel(source: str) -> bool:
    """Whether there is anything in it to optimise, as there is not in a web server or a query."""
    if has_jargon(source):
        return True
    roots = (parse(piece.text) for piece in pieces(source))
    computes = any(find(root, *_LOOPS) and find(root, "assignment_expression") for root in roots)
    return computes and (is_python(source) or ";" in source)


def has_jargon(text: str) -> bool:
    return bool(_pattern("jargon").search(text) or model_in(text[:256]))


def is_related(model: str, text: str, vector: Vectors, nearest: float, motifs: list[Words]) -> bool:
    """`nearest` is the similarity of the most similar motif or task."""
    words = stems(text) - _filler()
    if words and nearest >= constants.SURELY_RELATED:
        return True
    if not words or _pattern("foreign").search(text):
        return False
    known = sum(word in _trade() or any(word in prose for prose, _ in motifs) for word in words)
    if not known:
        return False
    ours, others = (float((_subjects(model, s) * vector).sum(1).max()) for s in ("ours", "others"))
    closeness = max(nearest, ours) - constants.OTHER_SUBJECT * others + known / len(words)
    return closeness >= constants.LEAST_RELATED


@cache
def _trade() -> frozenset[str]:
    told = (f"{name} {one.title} {one.description}" for name, one in TECHNIQUES.items())
    return stems(" ".join([*told, *_data()["ours"], _data()["words"]]))


@cache
def _filler() -> frozenset[str]:
    return stems(_data()["filler"])


@cache
def _subjects(model: str, side: str) -> Vectors:
    return load_encoder(model)(_data()[side])


@cache
def _pattern(name: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{_data()[name]})\b", re.IGNORECASE | re.VERBOSE)


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads((files(__package__) / "relevance.toml").read_text(encoding="utf-8"))
