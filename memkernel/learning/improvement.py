"""What a forecast promises, given that a slower or invalid attempt is not kept."""

import math

from memkernel.learning.constants import MOTIF_EXPLORATION
from memkernel.records import Q


def expected_gain(mean: float, deviation: float, bonus: float = 0) -> float:
    """The mean of a normal log speedup where it is positive. A gain earns the `bonus` too."""
    z = mean / deviation
    return (mean + bonus) * _below(z) + deviation * math.exp(-z * z / 2) / math.sqrt(math.tau)


def expected_improvement(q: Q) -> float:
    return q.p_valid * max(expected_gain(math.log(q.speedup), MOTIF_EXPLORATION * q.deviation), 0)


def chance_of_gain(q: Q) -> float:
    return q.p_valid * _below(math.log(q.speedup) / q.deviation)


def _below(z: float) -> float:
    return math.erfc(-z / math.sqrt(2)) / 2
