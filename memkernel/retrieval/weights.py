"""How far an attempt is believed. That depends on nothing but the attempt."""

import math

from memkernel.knowledge.tables import AttemptRow
from memkernel.records import Attempt

TRUST = {"verified": 1.0, "reported": 0.5, "claimed": 0.2}
_REWOUND = 0.2  # Undoing a change from a finished kernel is not making it on another.


def of_gain(row: AttemptRow, attempt: Attempt, gain: float, noise: float) -> float:
    """`noise` is the deviation of a log speedup whose weight is 1."""
    trust = TRUST[row.reported_trust] * (_REWOUND if attempt.rewound else 1)
    comparison = attempt.measurement.against.get("parent") if attempt.measurement else None
    if comparison is None:
        # With no interval behind it, the wilder a claim, the less it is believed.
        return trust * min(TRUST["reported"] / TRUST[row.reported_trust], 1) / max(gain**2, 1)
    deviation = (math.log(comparison.high) - math.log(comparison.low)) / (2 * 1.96)
    return trust / (1 + (deviation / noise) ** 2)
