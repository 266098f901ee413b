"""How much a motif promises for a question."""

import math

from memkernel.code import rewrite
from memkernel.code.techniques import TECHNIQUES
from memkernel.learning import constants
from memkernel.learning.improvement import expected_improvement
from memkernel.records import Motif, Q
from memkernel.retrieval.motif_cache import CachedMotif
from memkernel.retrieval.question import Question

_COMMON = {"has:loop"}  # These tags say nothing of what to do.


def pattern_fits(question: Question, motif: Motif) -> bool | None:
    """Whether a learned pattern is found in the kernel, or None if that cannot be said."""
    if motif.provenance.origin == "starter" or not motif.rewrite:
        return None
    if question.kernel:
        return rewrite.fits(motif.rewrite, question.kernel)
    return None if question.worded else False


def already_done(question: Question, motif: Motif) -> bool:
    """Whether the kernel already does what a motif of the playbook says."""
    used = f"uses:{motif.technique}" in question.situation.tags
    if used and question.kernel and motif.rewrite and motif.provenance.origin == "starter":
        return rewrite.tried(motif.rewrite, question.kernel) is None
    return False


def _precedents(tags: list[str], one: CachedMotif) -> float:
    """The motif's ingested examples, weighted by how far their tags agree with these."""
    length = math.hypot(*one.seen_with.values()) * math.sqrt(len(tags))
    cosine = sum(one.seen_with.get(tag, 0) for tag in tags) / length if length else 0.5
    return float(one.counts.examples * cosine**2)


def score(question: Question, tags: list[str], one: CachedMotif, q: Q, similarity: float) -> float:
    motif, counts = one.motif, one.counts
    ignored = counts.findings["ignored"]
    relevance = constants.KERNEL_SIMILARITY if question.kernel else constants.SIMILARITY
    used, technique = counts.findings.total() - ignored, TECHNIQUES.get(motif.technique)
    return (
        math.log(max(expected_improvement(q), 1e-3))
        + similarity * (constants.WORDED_SIMILARITY if question.worded else relevance)
        + constants.PRECONDITION
        * len(question.situation.tags.intersection(motif.requires) - _COMMON)
        - constants.PRECONDITION
        * sum(tag.startswith("uses:") for tag in {*motif.requires} - question.situation.tags)
        + constants.PRECEDENT * math.log1p(_precedents(tags, one))
        + constants.PRIORITY * (technique.priority if technique else 0) / (1 + used)
        + constants.SAME_ERROR * (motif.id == question.repair)
        - constants.NO_FAULT * (motif.stage == "repair" and question.for_speed)
        + constants.PATTERN_FITS * bool(pattern_fits(question, motif))
        - constants.MOST_NEGLECT * ignored / (ignored + constants.NEGLECT_PATIENCE * (1 + used))
    )
