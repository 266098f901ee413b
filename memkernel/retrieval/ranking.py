"""Chooses the motifs to show, and their order."""

import heapq
from collections import Counter
from dataclasses import dataclass

from sqlalchemy import bindparam, func, union_all
from sqlmodel import col, select

from memkernel.code.techniques import TECHNIQUES
from memkernel.knowledge.evidence import Counts
from memkernel.learning import constants
from memkernel.records import Item, Motif, Q
from memkernel.retrieval.explanation import explain
from memkernel.retrieval.motif_cache import MotifCache
from memkernel.retrieval.question import Question
from memkernel.retrieval.scoring import already_done, pattern_fits, score
from memkernel.retrieval.vectors.embedding import Vectors
from memkernel.retrieval.vectors.search import VectorSearch
from memkernel.retrieval.words import Words, overlap
from memkernel.store.tables import MotifRow
from memkernel.store.transaction import Transaction

_STANDING = (
    select(MotifRow.id, MotifRow.updates)
    .filter_by(retracted=False, withdrawn=False, merged_into=None)
    .where(col(MotifRow.language).in_(bindparam("languages", expanding=True)))
)
_WINS, _SIGHTINGS = col(MotifRow.wins), col(MotifRow.sightings)
_NEAR = (
    select(func.coalesce(MotifRow.merged_into, MotifRow.id))
    .where(col(MotifRow.description).in_(bindparam("nearest", expanding=True)))
    .correlate(None)
)
# The nearest motifs, those with the most wins or examples, and the playbook.
_GATHER = union_all(
    _STANDING.where(col(MotifRow.id).in_(_NEAR)),
    _STANDING.where(_WINS > 0)
    .order_by(_WINS.desc())
    .limit(constants.MOST_WINS_MOTIFS)
    .subquery()
    .select(),
    _STANDING.where(_SIGHTINGS > 0)
    .order_by(_SIGHTINGS.desc())
    .limit(constants.MOST_SEEN_MOTIFS)
    .subquery()
    .select(),
    _STANDING.filter_by(id=bindparam("repair")),
    _STANDING.filter_by(origin="starter"),
)


@dataclass(frozen=True)
class Candidate:
    motif: Motif
    q: Q
    counts: Counts
    similarity: float
    score: float
    words: Words


def candidates(
    db: Transaction,
    search: VectorSearch,
    cache: MotifCache,
    question: Question,
    vector: Vectors,
    k: int,
) -> list[Candidate]:
    count = k + (2 * constants.WORDED_SHORTLIST if question.worded else constants.NEAREST_MOTIFS)
    nearest = list(search.nearest(db, question.languages, vector, count))
    rows = db.rows(_GATHER, languages=question.languages, nearest=nearest, repair=question.repair)
    fitting = [
        one
        for one in cache.read(db, dict(rows))
        if (motif := one.motif).stage in question.stages
        and question.situation.allows(motif.requires, motif.excludes)
        and not already_done(question, motif)
        and (
            motif.technique in TECHNIQUES
            or not one.pattern_only
            or pattern_fits(question, motif) is not False
        )
    ]
    cosines = search.similarity(db, [seq for c in fitting for seq in c.descriptions], vector)
    shares = overlap(question.description, [one.words for one in fitting])
    only_words = question.worded and not {"op", "uses"} & question.situation.known
    near = {
        one.seq: max(cosines.get(seq, 0) for seq in one.descriptions)
        + constants.SHARED_WORDS * share
        for one, share in zip(fitting, shares, strict=True)
    }
    if question.worded:
        least = min(heapq.nlargest(k + constants.WORDED_SHORTLIST, near.values()), default=0)
        if only_words and max(near.values(), default=0) >= constants.UNRELATED_MOTIF:
            least = max(least, constants.UNRELATED_MOTIF)
        fitting = [c for c in fitting if near[c.seq] >= least or c.motif.id == question.repair]
    forecasts = cache.forecasts(db, fitting, question.situation)
    tags = question.situation.of_kind("uses", "has", "family")
    return [
        Candidate(
            one.motif,
            q,
            one.counts,
            near[one.seq],
            score(question, tags, one, q, near[one.seq]),
            one.words,
        )
        for one, q in zip(fitting, forecasts, strict=True)
    ]


def choose(found: list[Candidate], k: int) -> tuple[list[Candidate], list[Candidate]]:
    """The top k, with a variety of techniques, and the rest."""
    earlier: Counter[tuple[str, str]] = Counter()
    scored = []
    for candidate in sorted(found, key=lambda candidate: -candidate.score):
        motif = candidate.motif
        repeats = motif.technique in TECHNIQUES and not (motif.rewrite or candidate.counts.tasks)
        penalty = (
            constants.SAME_TECHNIQUE_UNTRIED if repeats else constants.SAME_TECHNIQUE
        ) * earlier[motif.language, motif.technique]
        scored.append((candidate.score - penalty, candidate))
        earlier[motif.language, motif.technique] += 1
    ordered = [candidate for _, candidate in sorted(scored, key=lambda pair: -pair[0])]
    return ordered[:k], ordered[k:]


def item(candidate: Candidate, question: Question) -> Item:
    evidence = candidate.counts.evidence()
    return Item(
        motif=candidate.motif,
        q=candidate.q,
        evidence=evidence,
        why=explain(candidate.motif, candidate.counts, question),
    )
