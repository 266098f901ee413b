"""What a run may spend, checked before each attempt and each call."""

from collections.abc import Sequence
from dataclasses import dataclass

from memkernel.records import Generation

_LEAST_REPLY = 256  # tokens; no kernel fits in fewer


class SpentError(Exception):
    """The next step would go over the budget that this names."""


@dataclass(frozen=True)
class Cost:
    calls: int = 0
    tokens: int = 0
    dollars: float | None = 0  # None if any call's price is unknown
    estimated: bool = False  # whether a server left the counting of some tokens to us

    @classmethod
    def of(cls, calls: Sequence[Generation]) -> "Cost":
        tokens = sum(
            (call.input_tokens or len(call.prompt + call.reply) // 3) + (call.output_tokens or 0)
            for call in calls
        )
        prices = [call.dollars for call in calls]
        dollars = None if None in prices else sum(filter(None, prices))
        return cls(len(calls), tokens, dollars, any(call.input_tokens is None for call in calls))


@dataclass(frozen=True)
class Budget:
    attempts: int = 12
    dollars: float | None = None
    tokens: int | None = None
    minutes: float | None = None

    def check_time(self, seconds: float) -> None:
        if self.minutes is not None and seconds >= self.minutes * 60:
            raise SpentError(f"the budget of {self.minutes:g} minutes is spent")

    def reply_room(
        self, spent: Cost, prompt: int, wanted: int, prices: tuple[float, float] | None
    ) -> int:
        """The longest reply, in tokens, that cannot take the run over its budget."""
        room = {}
        if self.tokens is not None:
            room[f"{self.tokens:,} tokens"] = self.tokens - spent.tokens - prompt
        if self.dollars is not None and prices and prices[1]:
            used = spent.tokens * max(prices) if spent.dollars is None else spent.dollars
            room[f"${self.dollars:g}"] = int((self.dollars - used - prompt * prices[0]) / prices[1])
        for name, tokens in room.items():
            if tokens < min(_LEAST_REPLY, wanted):
                raise SpentError(f"another call would go over the budget of {name}")
        return min(wanted, *room.values()) if room else wanted
