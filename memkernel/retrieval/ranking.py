"""Chooses the motifs to show, and their order."""

import math
from collections import Counter
from dataclasses import dataclass

from sqlmodel import Session, col

from memkernel.knowledge import motifs
from memkernel.knowledge.distil import Tally, tallies
from memkernel.knowledge.hardware import read_hardware
from memkernel.knowledge.tables import MotifRow
from memkernel.records import Item, Motif, Q
from memkernel.retrieval.embedding import Vectors
from memkernel.retrieval.question import Reading
from memkernel.retrieval.search import Search
from memkernel.retrieval.values import Values
from memkernel.retrieval.wording import overlap

_NEAREST, _PROVEN = 100, 50
_WORDS = 0.4  # Similarity is the cosine, plus this much if a motif has all the question's words.
# Scores are in log expected improvement. These say what a unit of similarity is worth.
_RELEVANCE, _WORDED_RELEVANCE = 1.0, 25.0
_MATCH = 0.03  # For each precondition that is known to hold.
_REPEAT = 0.15  # For each motif of the same technique that is already shown.
_PATIENCE = 20  # Being ignored this often for each use costs half of `_MOST_NEGLECT`.
_MOST_NEGLECT = 0.7
_UNRELATED = 0.2  # Below this similarity, a motif does not answer a text.


@dataclass(frozen=True)
class Candidate:
    motif: Motif
    q: Q
    tally: Tally
    similarity: float
    score: float


def candidates(
    session: Session, search: Search, values: Values, reading: Reading, vector: Vectors, k: int
) -> list[Candidate]:
    rows = _gather(session, search, reading, vector, k)
    fitting = [
        motif
        for motif in map(motifs.view, rows.values())
        if motif.stage in reading.stages
        and reading.situation.allows(motif.requires, motif.excludes)
    ]
    cosines = search.similarity(session, [row.description for row in rows.values()], vector)
    similarities = [
        cosines.get(rows[motif.id].description, 0) + _WORDS * shared
        for motif, shared in zip(fitting, overlap(reading.description, fitting), strict=True)
    ]
    forecasts = values.of_motifs(session, fitting, reading.situation)
    counted = tallies(session, [motif.id for motif in fitting]).values()
    only_words = reading.worded and not {"op", "uses"} & reading.situation.known
    return [
        Candidate(motif, q, tally, near, _score(reading, motif, q, tally, near))
        for motif, q, tally, near in zip(fitting, forecasts, counted, similarities, strict=True)
        if near >= _UNRELATED or not only_words
    ]


def _gather(
    session: Session, search: Search, reading: Reading, vector: Vectors, k: int
) -> dict[str, MotifRow]:
    """The nearest motifs, those with the most wins, and the starter motifs."""
    nearest = search.nearest(session, reading.languages, vector, _NEAREST + k)
    standing = motifs.standing().where(col(MotifRow.language).in_(reading.languages))
    wins = col(MotifRow.wins)
    queries = (
        standing.where(col(MotifRow.description).in_(nearest)),
        standing.where(wins > 0).order_by(wins.desc()).limit(_PROVEN),
        standing.where(MotifRow.origin == "starter"),
    )
    rows = [row for query in queries for row in session.exec(query)]
    return {row.id: row for row in sorted(rows, key=lambda row: row.seq)}


def _score(reading: Reading, motif: Motif, q: Q, tally: Tally, similarity: float) -> float:
    ignored = tally.findings["ignored"]
    used = tally.findings.total() - ignored
    return (
        math.log(max(q.expected_improvement(), 1e-3))
        + similarity * (_WORDED_RELEVANCE if reading.worded else _RELEVANCE)
        + _MATCH * len(reading.situation.tags.intersection(motif.requires))
        - _MOST_NEGLECT * ignored / (ignored + _PATIENCE * (1 + used))
    )


def choose(found: list[Candidate], k: int) -> tuple[list[Candidate], list[Candidate]]:
    """The top k, kept diverse, and the rest."""
    earlier: Counter[str] = Counter()
    scored = []
    for candidate in sorted(found, key=lambda candidate: -candidate.score):
        scored.append((candidate.score - _REPEAT * earlier[candidate.motif.technique], candidate))
        earlier[candidate.motif.technique] += 1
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
        clauses.append("not timed yet" if tally.findings["unmeasured"] else "untried")
        held = sorted(reading.situation.tags.intersection(candidate.motif.requires))
        clauses.append(f"fits {', '.join(held)}" if held else "ranked by likeness to the question")
    elif reading.hardware and read_hardware(reading.hardware).device not in tally.devices:
        others = ", ".join(sorted(tally.devices)[:3])
        clauses.append(f"none yet on {reading.hardware}, so inferred from {others}")
    return " ".join("; ".join(clauses).split())


def _count(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
