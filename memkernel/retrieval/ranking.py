"""Chooses the motifs to show, and their order."""

import heapq
import math
from collections import Counter
from dataclasses import dataclass

from sqlalchemy import bindparam, union_all
from sqlmodel import Session, col, select

from memkernel.code import rewrite
from memkernel.code.techniques import TECHNIQUES
from memkernel.knowledge.database import run
from memkernel.knowledge.distil import Tally
from memkernel.knowledge.hardware import read_hardware
from memkernel.knowledge.tables import MotifRow
from memkernel.records import Item, Motif, Q
from memkernel.retrieval.cards import Card, Cards
from memkernel.retrieval.embedding import Vectors
from memkernel.retrieval.question import Reading
from memkernel.retrieval.search import Search
from memkernel.retrieval.wording import overlap

_NEAREST, _PROVEN, _SEEN = 100, 50, 100
_SHORTLIST = 15  # Given words, only about so many motifs are alike enough to be worth a forecast.
_WORDS = 0.4  # Similarity is the cosine, plus this much if a motif has all the question's words.
# Scores are in log expected improvement. These say what a unit of similarity is worth.
# Given a kernel, its tags say far more than the likeness of any words does.
_RELEVANCE, _WORDED_RELEVANCE, _KERNEL_RELEVANCE = 1.0, 25.0, 0.05
_MATCH = 0.1  # For each precondition that is known to hold, less each step that must come first.
_COMMON = {"has:loop"}  # These say nothing of what to do.
_PRECEDENT = 0.15  # For each e-fold more examples whose kernel was like this one.
_PRIORITY = 0.15  # For each step of a technique's priority. It fades as the motif is tried.
_SAME_ERROR = 10.0  # For the fix that was learned from this very error.
_REPLAYS = 0.5  # For a learned pattern that is found in the kernel.
_REPEAT = 0.15  # For each motif of the same technique that is already shown.
_TWIN = 3.0  # Instead, for one that adds only another example of it.
_PATIENCE = 20  # Being ignored this often for each use costs half of `_MOST_NEGLECT`.
_MOST_NEGLECT = 0.7
_WAYS = {"win": "faster", "loss": "slower"}
_UNRELATED = 0.2  # Below this similarity, a motif does not answer a text.
_STANDING = (
    select(MotifRow.id, MotifRow.changes)
    .filter_by(retracted=False, withdrawn=False)
    .where(col(MotifRow.language).in_(bindparam("languages", expanding=True)))
)
_WINS, _SIGHTINGS = col(MotifRow.wins), col(MotifRow.sightings)
# The nearest motifs, those with the most wins or examples, and the starter motifs.
_GATHER = union_all(
    _STANDING.where(col(MotifRow.description).in_(bindparam("nearest", expanding=True))),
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
        and (motif.technique in TECHNIQUES or _replays(reading, motif) is not False)
    ]
    cosines = search.similarity(session, [card.description for card in fitting], vector)
    shares = overlap(reading.description, [card.words for card in fitting])
    only_words = reading.worded and not {"op", "uses"} & reading.situation.known
    near = {
        card.seq: cosines.get(card.description, 0) + _WORDS * share
        for card, share in zip(fitting, shares, strict=True)
    }
    if reading.worded:
        least = min(heapq.nlargest(k + _SHORTLIST, near.values()), default=0)
        least = max(least, _UNRELATED) if only_words else least
        fitting = [c for c in fitting if near[c.seq] >= least or c.motif.id == reading.repair]
    forecasts = cards.forecasts(session, fitting, reading.situation)
    tags = reading.situation.of_kind("uses", "has", "family")
    return [
        Candidate(
            card.motif,
            q,
            card.tally,
            near[card.seq],
            _score(reading, tags, card, q, near[card.seq]),
        )
        for card, q in zip(fitting, forecasts, strict=True)
    ]


def _replays(reading: Reading, motif: Motif) -> bool | None:
    """None for a motif that is not a learned pattern, or for words that may be about it."""
    if motif.provenance.origin == "starter" or not motif.rewrite:
        return None
    if reading.kernel:
        return rewrite.fits(motif.rewrite, reading.kernel)
    return None if reading.worded else False


def _precedents(tags: list[str], card: Card) -> float:
    """Its ingested examples, each counted by how like this kernel, with these tags, its own was."""
    length = math.hypot(*card.seen_with.values()) * math.sqrt(len(tags))
    cosine = sum(card.seen_with.get(tag, 0) for tag in tags) / length if length else 0.5
    return float(card.tally.examples * cosine**2)


def _score(reading: Reading, tags: list[str], card: Card, q: Q, similarity: float) -> float:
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
        + _REPLAYS * bool(_replays(reading, motif))
        - _MOST_NEGLECT * ignored / (ignored + _PATIENCE * (1 + used))
    )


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
        motif=candidate.motif, q=candidate.q, evidence=evidence, why=_why(candidate, reading)
    )


def _why(candidate: Candidate, reading: Reading) -> str:
    tally, clauses = candidate.tally, []
    if tally.tasks:
        wins, losses = tally.findings["win"], tally.findings["loss"]
        clauses.append(
            f"{_count(wins, 'win')}, {_count(losses, 'loss', 'losses')} "
            f"on {_count(tally.tasks, 'task')}"
        )
    if flat := tally.findings["inconclusive"]:
        clauses.append(f"no clear effect in {_count(flat, 'attempt')}")
    if not clauses:
        clauses.append("not timed yet" if tally.findings["unmeasured"] else "untried here")
        held = sorted(reading.situation.tags.intersection(candidate.motif.requires))
        clauses += [f"fits {', '.join(held)}"] if held else []
    elif reading.hardware and read_hardware(reading.hardware).device not in tally.devices:
        others = ", ".join(sorted(tally.devices)[:3])
        clauses.append(f"none yet on {reading.hardware}, so inferred from {others}")
    for kind, phrase in (("claimed", "claimed"), ("rewound", "when rewound, measured")):
        ways = ((tally.findings[f"{kind} {found}"], way) for found, way in _WAYS.items())
        if told := " and ".join(f"{way} {_count(n, 'time')}" for n, way in ways if n):
            clauses.append(f"{phrase} {told}")
    if tally.examples:
        clauses.append(f"{_count(tally.examples, 'example')} in ingested code")
    return " ".join("; ".join(clauses).split())


def _count(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
