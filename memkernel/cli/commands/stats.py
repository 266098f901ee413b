"""The command that says whether memory is paying."""

from typing import TYPE_CHECKING, Annotated

import typer

from memkernel.cli.output import Json, print_json
from memkernel.connect import open_memory

if TYPE_CHECKING:
    from memkernel.records.summaries import Calibration, Payoff, Series

_EMPTY = """\
Nothing to judge yet. Run `memkernel optimize PROBLEM.py`, or have your own agent record its \
attempts with `parent`, `suggestion` and `applied`.
Ingested and retracted attempts, and Triton autotuning, do not count here."""


def stats(
    last: Annotated[
        int | None, typer.Option(metavar="N", help="Read the latest N attempts; 20,000.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show whether memory is paying: attempts to a valid kernel, gain, and calibration."""
    with open_memory() as memory:
        found = memory.payoff() if last is None else memory.payoff(last=last)
    if as_json:
        print_json(found)
    elif found.since:
        _show(found)
    else:
        print(_EMPTY)


def _show(found: "Payoff") -> None:
    from memkernel import phrases
    from memkernel.cli.render import console

    print(phrases.window(found))
    console().print("\nAttempts to a first valid kernel", style="bold")
    if found.first_valid.searches:
        _series(found.first_valid, "{:.1f}", ("task", "tasks"), found.unsolved)
    else:
        print("No new task was drafted.")
    console().print("\nGain per attempt, over the best kernel so far", style="bold")
    if found.gain.searches:
        _series(found.gain, "{:.3f}x", ("search", "searches"))
    else:
        print("No attempt was timed against its parent. Record attempts with `parent`.")
    console().print("\nCalibration", style="bold")
    _calibration(found.calibration)
    if {found.first_valid.trend, found.gain.trend} & {"improving", "worsening"}:
        print(f"\n{phrases.TREND_CAVEAT}")


def _series(shown: "Series", style: str, nouns: tuple[str, str], unsolved: int = 0) -> None:
    from memkernel import phrases
    from memkernel.cli.render import table

    def figure(value: float | None) -> str:
        return "-" if value is None else style.format(value)

    spread = f" ({figure(shown.low)} to {figure(shown.high)})" * (shown.low != shown.high)
    print(f"{figure(shown.value)}{spread}, {phrases.basis(shown, nouns, unsolved)}")
    if len(shown.periods) > 1:
        rows = (
            (f"{p.start:%Y-%m-%d}", f"{p.end:%Y-%m-%d}", p.searches, p.attempts, figure(p.value))
            for p in shown.periods
        )
        table(("from", "to", nouns[1], "attempts", "mean"), rows)


def _calibration(shown: "Calibration") -> None:
    from memkernel import phrases
    from memkernel.cli.render import facts

    if not shown.valid:
        print("No attempt has tested a forecast. Record `suggestion`, and one motif as `applied`.")
        return
    misses = f"\n{shown.below} fell short of their interval, and {shown.above} beat it"
    bands = shown.valid_by_forecast if len(shown.valid_by_forecast) > 1 else ()
    facts(
        [
            (
                "in the 80% interval",
                phrases.rate(shown.coverage) + misses if shown.coverage else None,
            ),
            ("valid", "\n  ".join(map(phrases.rate, (shown.valid, *bands)))),
        ]
    )
