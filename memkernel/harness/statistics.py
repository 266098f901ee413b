"""What timings taken in turns say about a speedup, and how sure that is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Two processes that run the same code differ by a few percent, from where their memory lies.
MARGIN = 1.03


@dataclass(frozen=True)
class Estimate:
    """A speedup with an interval of at least 95%."""

    speedup: float
    low: float
    high: float

    @classmethod
    def of(cls, baseline: Sequence[float], kernel: Sequence[float]) -> "Estimate":
        """The Hodges-Lehmann estimate over paired rounds, which a few outliers do not move."""
        ratios = np.log(baseline) - np.log(kernel)
        count = len(ratios)
        means = np.sort(np.add.outer(ratios, ratios)[np.triu_indices(count)] / 2)
        spread = math.sqrt(count * (count + 1) * (2 * count + 1) / 24)
        rank = max(int(len(means) / 2 - 1.96 * spread) - 1, 0)
        speedup, low, high = np.exp([np.median(means), means[rank], means[-1 - rank]]).tolist()
        # Noise only adds time, so a real difference shows in the quickest calls too.
        quickest = float(np.quantile(baseline, 0.2) / np.quantile(kernel, 0.2))
        return cls(speedup, min(low, quickest), max(high, quickest))

    def widened(self, factor: float) -> "Estimate":
        return Estimate(self.speedup, self.low / factor, self.high * factor)

    @property
    def outcome(self) -> str:
        if self.low > 1 and self.speedup > MARGIN:
            return "faster"
        return "slower" if self.high < 1 and self.speedup < 1 / MARGIN else "inconclusive"

    def settled(self, as_a_step: bool) -> bool:
        """Whether more rounds are worth their time. Of a step from a parent, what matters is
        whether it gains; of any other comparison, the figure too."""
        width, effect = math.log(self.high / self.low), abs(math.log(self.speedup))
        if as_a_step:
            return self.speedup < MARGIN or width < max(effect, 0.04)
        return width < max(min(effect, 0.12), 0.04)

    def repeated(self, again: "Estimate") -> "Estimate":
        """This estimate, checked in fresh processes. The first was picked for looking good, so
        only the second is reported, with an interval that covers both."""
        return Estimate(again.speedup, min(self.low, again.low), max(self.high, again.high))
