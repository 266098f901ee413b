"""What `stats` and the overview say of a whole memory: what it holds, and whether it is paying."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from memkernel.records import Record

WINDOW, MAX_WINDOW = 20_000, 200_000  # How many attempts `payoff` reads.


class Statistics(Record):
    """What a memory holds, less what has been retracted."""

    attempts: int
    tasks: int
    motifs: int
    kernels: int = Field(description="Found in ingested repositories.")
    suggestions: int
    verdicts: dict[str, int]
    trust: dict[str, int]
    devices: dict[str, int]
    reporters: dict[str, int]


class Period(Record):
    start: datetime
    end: datetime
    searches: int
    attempts: int
    value: float | None = None


class Series(Record):
    """One figure, over all searches and over time. `low` and `high` bound it at 95%."""

    searches: int = 0
    attempts: int = 0
    value: float | None = None
    low: float | None = None
    high: float | None = None
    trend: Literal["improving", "worsening", "unclear"] | None = Field(
        default=None, description="The later half against the earlier; null with too few searches."
    )
    periods: tuple[Period, ...] = ()


class Rate(Record):
    """How often something came true, beside the forecast. `low` and `high` bound it at 95%."""

    attempts: int
    forecast: float
    observed: float
    low: float
    high: float
    finding: Literal["consistent", "higher", "lower"] | None = Field(
        default=None, description="Observed against forecast; null with too few attempts."
    )


class Calibration(Record):
    """The forecasts logged with suggestions, against the attempts that followed them."""

    coverage: Rate | None = Field(default=None, description="Of the 80% intervals.")
    below: int = Field(default=0, description="Speedups that fell short of their interval.")
    above: int = 0
    valid: Rate | None = None
    valid_by_forecast: tuple[Rate, ...] = ()


class Payoff(Record):
    """Whether memory is paying, from the latest attempts that the team measured itself."""

    attempts: int
    verified: int
    since: datetime | None = None
    truncated: bool = Field(description="Whether there are older attempts, which were not read.")
    first_valid: Series = Field(description="Attempts spent for each first valid kernel.")
    unsolved: int = Field(description="Those of its searches that have no valid kernel yet.")
    gain: Series = Field(description="The factor by which an attempt speeds up the best so far.")
    calibration: Calibration
