"""Chooses the motifs to show, and their order."""

import heapq
from collections import Counter
from dataclasses import dataclass

from sqlalchemy import bindparam, func, union_all
from sqlmodel import Session, col, select

from memkernel.code.techniques import TECHNIQUES
from memkernel.knowledge.database import run
from memkernel.knowledge.tables import MotifRow
from memkernel.knowledge.tallies import Tally
from memkernel.records import Item, Motif, Q
from memkernel.retrieval.cards import Cards
from memkernel.retrieval.embedding import Vectors
from memkernel.retrieval.question import Reading
from memkernel.retrieval.scoring import replays, score, spent
from memkernel.retrieval.search import Search
from memkernel.retrieval.why import why
from memkernel.retrieval.wording import Words, overlap

_NEAREST, _PROVEN, _SEEN = 100, 50, 100
_SHORTLIST = 15  # Given words, only about so many motifs are alike enough to be worth a forecast.
_WORDS = 0.4  # Similarity is the cosine, plus this much if a motif has all the question's words.
_REPEAT = 0.15  # For each motif of the same technique that is already shown.
_TWIN = 3.0  # Instead, for one that adds only another example of it.
_UNRELATED = 0.2  # Below this similarity, a motif does not answer a text that others do.
_STANDING = (
    select(MotifRow.id, MotifRow.changes)
    .filter_by(retracted=False, withdrawn=False, merged_into=None)
    .where(col(MotifRow.language).in_(bindparam("languages", expanding=True)))
)
_WINS, _SIGHTINGS = col(MotifRow.wins), col(MotifRow.sightings)
_NEAR = (
    select(func.coalesce(MotifRow.merged_into, MotifRow.id))
    .where(col(MotifRow.description).in_(bindparam("nearest", expanding=True)))
    .correlate(None)
)
# The nearest motifs, those with the most wins or examples, and the starter motifs.
_GATHER = union_all(
    _STANDING.where(col(MotifRow.id).in_(_NEAR)),
    _STANDING.where(_WINS > 0).order_by(_WINS.desc()).limit(_PROVEN).subquery().select(),
    _STANDING.where(_SIGHTINGS > 0).order_by(_SIGHTINGS.desc()).limit(_SEEN).subquery().select(),
    _STANDING.filter_by(id=bindparam("repair")),
    _STANDING.filter_by(origin="starter"),
)


@dataclass(frozen=True)
class Candidate:
    motif: Motif
    q: Q
    tally: Tally
    similarity: float
    score: float
    words: Words


def candidates(
    session: Session, search: Search, cards: Cards, reading: Reading, vector: Vectors, k: int
) -> list[Candidate]:
    count = k + (2 * _SHORTLIST if reading.worded else _NEAREST)
    nearest = list(search.nearest(session, reading.languages, vector, count))
    rows = run(
        session, _GATHER, languages=reading.languages, nearest=nearest, repair=reading.repair
    )
    fitting = [
        card
        for card in cards.read(session, dict(rows))
        if (motif := card.motif).stage in reading.stages
        and reading.situation.allows(motif.requires, motif.excludes)
        and not spent(reading, motif)
        and (
            motif.technique in TECHNIQUES
            or not card.pattern_only
            or replays(reading, motif) is not False
        )
    ]
    cosines = search.similarity(session, [seq for c in fitting for seq in c.descriptions], vector)
    shares = overlap(reading.description, [card.words for card in fitting])
    only_words = reading.worded and not {"op", "uses"} & reading.situation.known
    near = {
        card.seq: max(cosines.get(seq, 0) for seq in card.descriptions) + _WORDS * share
        for card, share in zip(fitting, shares, strict=True)
    }
    if reading.worded:
        least = min(heapq.nlargest(k + _SHORTLIST, near.values()), default=0)
        if only_words and max(near.values(), default=0) >= _UNRELATED:
            least = max(least, _UNRELATED)
        fitting = [c for c in fitting if near[c.seq] >= least or c.motif.id == reading.repair]
    forecasts = cards.forecasts(session, fitting, reading.situation)
    tags = reading.situation.of_kind("uses", "has", "family")
    return [
        Candidate(
            card.motif,
            q,
            card.tally,
            near[card.seq],
            score(reading, tags, card, q, near[card.seq]),
            card.words,
        )
        for card, q in zip(fitting, forecasts, strict=True)
    ]


def choose(found: list[Candidate], k: int) -> tuple[list[Candidate], list[Candidate]]:
    """The top k, kept diverse, and the rest."""
    earlier: Counter[tuple[str, str]] = Counter()
    scored = []
    for candidate in sorted(found, key=lambda candidate: -candidate.score):
        motif = candidate.motif
        twin = motif.technique in TECHNIQUES and not (motif.rewrite or candidate.tally.tasks)
        penalty = (_TWIN if twin else _REPEAT) * earlier[motif.language, motif.technique]
        scored.append((candidate.score - penalty, candidate))
        earlier[motif.language, motif.technique] += 1
    ordered = [candidate for _, candidate in sorted(scored, key=lambda pair: -pair[0])]
    return ordered[:k], ordered[k:]


def item(candidate: Candidate, reading: Reading) -> Item:
    evidence = candidate.tally.evidence()
    return Item(
        motif=candidate.motif,
        q=candidate.q,
        evidence=evidence,
        why=why(candidate.motif, candidate.tally, reading),
    )
