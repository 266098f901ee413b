"""Where a figure goes on a chart, as a percentage of its width or height."""

import math
from collections.abc import Iterable

_MOST_TICKS = 6
_ROUND = ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7))
_LIMIT = 1e100  # A client may report any float, and the scale must not overflow.


class Log:
    """Equal ratios are equal distances. It spans a factor of two or more, so noise looks small."""

    def __init__(self, values: Iterable[float], upwards: bool = True) -> None:
        logs = [_log(value) for value in values] or [0]
        middle, reach = (max(logs) + min(logs)) / 2, max((max(logs) - min(logs)) * 0.58, 0.18)
        self._low, self._high, self._upwards = middle - reach, middle + reach, upwards
        self.least, self.most = 10**self._low, 10**self._high

    def __call__(self, value: float) -> float:
        share = min(max((_log(value) - self._low) / (self._high - self._low), 0), 1)
        return round(100 * (1 - share if self._upwards else share), 2)

    def ticks(self, unit: str = "") -> list[tuple[float, str]]:
        powers = range(math.floor(self._low), math.ceil(self._high) + 1)
        choices = [
            [x for p in powers for m in steps if self.least <= (x := m * 10.0**p) <= self.most]
            for steps in _ROUND
        ]
        values = next((c for c in reversed(choices) if len(c) <= _MOST_TICKS), choices[0])
        step = max(math.ceil(len(values) / _MOST_TICKS), 1)
        return [(self(value), f"{value:,g}{unit}") for value in values[::step]]


class Slots:
    """Things in a row, each in the middle of an equal share."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __call__(self, index: float) -> float:
        return round(100 * (index + 0.5) / self._number, 2)

    def ticks(self, labels: list[str], most: int) -> list[tuple[float, str]]:
        """A label that only repeats the one before it is left out."""
        chosen = list(enumerate(labels))[:: max(math.ceil(len(labels) / most), 1)]
        first = {label: at for at, label in reversed(chosen)}
        return [(self(at), label) for label, at in first.items()]


def _log(value: float) -> float:
    return math.log10(min(max(value, 1 / _LIMIT), _LIMIT))
