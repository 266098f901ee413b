"""What timings taken in turns say about a speedup, and how sure that is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Two processes that run the same code differ by a few percent, from where their memory lies.
MARGIN = 1.03
_RESAMPLES = 400
_FEW, PLAIN = 12, 1.2  # under so many rounds, only so large a difference is believed


@dataclass(frozen=True)
class Estimate:
    """A speedup with its 95% interval."""

    speedup: float
    low: float
    high: float

    @classmethod
    def of(cls, baseline: Sequence[float], kernel: Sequence[float]) -> "Estimate":
        """Noise only adds time, so each side's quicker half tells most, and its interval comes
        from resampling whole rounds. The median round keeps a kernel from winning on that half
        alone: the estimate is the more modest of the two, and the interval covers both."""
        logs = np.log([baseline, kernel])
        count = logs.shape[1]
        draws = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
        halves = np.sort(logs[:, np.vstack([np.arange(count), draws])])[..., : count // 2].mean(-1)
        quicker = halves[0] - halves[1]
        ratios = logs[0] - logs[1]
        typical = np.median(np.add.outer(ratios, ratios)) / 2  # Hodges-Lehmann
        low, high = np.quantile(quicker, [0.01, 0.99])  # 95%, given how few rounds there are
        found = [min(quicker[0], typical, key=abs), min(low, typical), max(high, typical)]
        return cls(*np.exp(found).tolist())

    def widened(self, factor: float) -> "Estimate":
        return Estimate(self.speedup, self.low / factor, self.high * factor)

    @property
    def outcome(self) -> str:
        if self.low > 1 and self.speedup > MARGIN:
            return "faster"
        return "slower" if self.high < 1 and self.speedup < 1 / MARGIN else "inconclusive"

    def settled(self, rounds: int, as_a_step: bool) -> bool:
        """Whether more rounds are not worth their time. Of a step from a parent, what matters is
        whether it gains; of any other comparison, the figure too."""
        width, effect = math.log(self.high / self.low), abs(math.log(self.speedup))
        if rounds < _FEW:
            return as_a_step and (self.low > PLAIN or self.high < 1 / PLAIN) and width < effect
        if not as_a_step:
            return width < max(min(effect, 0.12), 0.04)
        if self.outcome == "faster":
            return width < 2 * effect
        # The more rounds have shown no gain, the sooner the search for one ends.
        middle = math.sqrt(self.low * self.high)
        return self.high < MARGIN**2 or middle < MARGIN ** min(rounds / 24 - 0.5, 1)

    def repeated(self, again: "Estimate") -> "Estimate":
        """This estimate, checked in fresh processes. The first was picked for looking good, so
        only the second is reported, with an interval that covers both."""
        return Estimate(again.speedup, min(self.low, again.low), max(self.high, again.high))
