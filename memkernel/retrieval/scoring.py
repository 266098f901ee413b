"""How much a motif promises for a question."""

import math

from memkernel.code import rewrite
from memkernel.code.techniques import TECHNIQUES
from memkernel.records import Motif, Q
from memkernel.retrieval.cards import Card
from memkernel.retrieval.question import Reading

# Scores are in log expected improvement. These say what a unit of similarity is worth.
# Given a kernel, its tags say far more than the likeness of any words does.
_RELEVANCE, _WORDED_RELEVANCE, _KERNEL_RELEVANCE = 1.0, 25.0, 0.05
_MATCH = 0.1  # For each precondition that is known to hold, less each step that must come first.
_COMMON = {"has:loop"}  # These say nothing of what to do.
_PRECEDENT = 0.15  # For each e-fold more examples whose kernel was like this one.
_PRIORITY = 0.15  # For each step of a technique's priority. It fades as the motif is tried.
_SAME_ERROR = 10.0  # For the fix that was learned from this very error.
_NO_FAULT = 5.0  # Against a repair, when the words ask for speed.
_REPLAYS = 0.5  # For a learned pattern that is found in the kernel.
_PATIENCE = 20  # Being ignored this often for each use costs half of `_MOST_NEGLECT`.
_MOST_NEGLECT = 0.7


def replays(reading: Reading, motif: Motif) -> bool | None:
    """None for a motif that is not a learned pattern, or for words that may be about it."""
    if motif.provenance.origin == "starter" or not motif.rewrite:
        return None
    if reading.kernel:
        return rewrite.fits(motif.rewrite, reading.kernel)
    return None if reading.worded else False


def spent(reading: Reading, motif: Motif) -> bool:
    """Whether the kernel has this technique already, wherever the starter's rewrite could go."""
    used = f"uses:{motif.technique}" in reading.situation.tags
    if used and reading.kernel and motif.rewrite and motif.provenance.origin == "starter":
        return rewrite.tried(motif.rewrite, reading.kernel) is None
    return False


def _precedents(tags: list[str], card: Card) -> float:
    """Its ingested examples, each counted by how like this kernel, with these tags, its own was."""
    length = math.hypot(*card.seen_with.values()) * math.sqrt(len(tags))
    cosine = sum(card.seen_with.get(tag, 0) for tag in tags) / length if length else 0.5
    return float(card.tally.examples * cosine**2)


def score(reading: Reading, tags: list[str], card: Card, q: Q, similarity: float) -> float:
    motif, tally = card.motif, card.tally
    ignored = tally.findings["ignored"]
    relevance = _KERNEL_RELEVANCE if reading.kernel else _RELEVANCE
    used, technique = tally.findings.total() - ignored, TECHNIQUES.get(motif.technique)
    return (
        math.log(max(q.expected_improvement(), 1e-3))
        + similarity * (_WORDED_RELEVANCE if reading.worded else relevance)
        + _MATCH * len(reading.situation.tags.intersection(motif.requires) - _COMMON)
        - _MATCH
        * sum(tag.startswith("uses:") for tag in {*motif.requires} - reading.situation.tags)
        + _PRECEDENT * math.log1p(_precedents(tags, card))
        + _PRIORITY * (technique.priority if technique else 0) / (1 + used)
        + _SAME_ERROR * (motif.id == reading.repair)
        - _NO_FAULT * (motif.stage == "repair" and reading.for_speed)
        + _REPLAYS * bool(replays(reading, motif))
        - _MOST_NEGLECT * ignored / (ignored + _PATIENCE * (1 + used))
    )
