"""What ranking needs of each motif, read again only when some process has changed it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlmodel import Session

from memkernel.knowledge import motifs
from memkernel.knowledge.database import rows_among
from memkernel.knowledge.tables import Json, MotifRow
from memkernel.knowledge.tags import Situation
from memkernel.knowledge.tallies import Tally, tallies
from memkernel.records import Motif, Q
from memkernel.retrieval import toolchains
from memkernel.retrieval.recent import Recent
from memkernel.retrieval.values import Values
from memkernel.retrieval.wording import Words, words_of

_MOST_BYTES = 64_000_000
_MOST_COPIES = 8
_CARD_BYTES = 6000  # Roughly, beside its code.


@dataclass
class Card:
    motif: Motif
    seq: int
    descriptions: list[int]  # Its own and its copies', whose words find it too.
    pattern_only: bool  # Whether neither it nor a copy was written without a rewrite.
    seen_with: Json
    tally: Tally
    words: Words
    # By whether the situation is blank, as it is for a text: the last one met, and its forecast.
    forecasts: dict[bool, tuple[object, Q]] = field(default_factory=dict)


class Cards:
    def __init__(self, values: Values) -> None:
        self._values = values
        self._recent: Recent[str, Card] = Recent(_MOST_BYTES)

    def read(self, session: Session, changes: dict[str, int]) -> list[Card]:
        """Oldest first. `changes` has the column of that name for each motif."""
        cards = self._recent.current(changes)
        counted = tallies(session, [id for id in changes if id not in cards])
        copies: dict[str, list[MotifRow]] = defaultdict(list)
        for row in rows_among(session, MotifRow, MotifRow.merged_into, counted):
            copies[row.merged_into] += [] if row.retracted or row.withdrawn else [row]
        for row in rows_among(session, MotifRow, MotifRow.id, counted):
            motif, tally = motifs.view(row), counted[row.id]
            group = [row, *sorted(copies[row.id], key=lambda copy: copy.seq)[:_MOST_COPIES]]
            card = Card(
                motif,
                row.seq,
                [one.description for one in group],
                all("rewrite" in one.body for one in group),
                row.seen_with,
                tally,
                words_of([motif, *map(motifs.view, group[1:])]),
            )
            size = _CARD_BYTES + len(motif.before) + len(motif.after)
            cards[row.id] = self._recent.keep(row.id, row.changes, card, size)
        return sorted(cards.values(), key=lambda card: card.seq)

    def forecasts(self, session: Session, cards: Sequence[Card], situation: Situation) -> list[Q]:
        tools = toolchains.in_use(session)
        key, blank = (situation.tags, situation.known, tools), not situation.tags
        held = [card.forecasts.get(blank) for card in cards]
        known = [one[1] if one and one[0] == key else None for one in held]
        missing = [card.motif for card, q in zip(cards, known, strict=True) if q is None]
        fresh = iter(self._values.of_motifs(session, missing, situation, tools))
        found = [q or next(fresh) for q in known]
        for card, q in zip(cards, found, strict=True):
            card.forecasts[blank] = key, q
        return found
