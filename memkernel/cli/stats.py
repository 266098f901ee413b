"""The command that says whether memory is paying."""

from typing import TYPE_CHECKING, Annotated

import typer

from memkernel.cli.connect import open_memory
from memkernel.cli.output import Json, print_json

if TYPE_CHECKING:
    from memkernel.records import Calibration, Payoff, Rate, Series

_EMPTY = """\
Nothing to judge yet. Run `memkernel optimize PROBLEM.py`, or have your own agent record its \
attempts with `parent`, `suggestion` and `applied`.
Ingested and retracted attempts, and Triton autotuning, do not count here."""
_TRENDS = {
    None: "too few to show a trend",
    "unclear": "no clear change between the earlier half and the later",
    "improving": "better in the later half than in the earlier, beyond noise",
    "worsening": "worse in the later half than in the earlier, beyond noise",
}
_FINDINGS = {
    None: "too few to judge",
    "consistent": "consistent with that",
    "higher": "clearly more",
    "lower": "clearly fewer",
}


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
    from memkernel.cli.render import console
    from memkernel.cli.words import count

    print(
        f"From {'the latest ' * found.truncated}{count(found.attempts, 'attempt')} since "
        f"{found.since:%Y-%m-%d}: {found.verified} verified, "
        f"{found.attempts - found.verified} reported."
    )
    console().print("\nAttempts to a first valid kernel", style="bold")
    if found.first_valid.searches:
        unsolved = f", {found.unsolved} with no valid kernel yet" * bool(found.unsolved)
        _series(found.first_valid, "{:.1f}", ("task", "tasks"), unsolved)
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
        print("\nA trend can also come from easier or harder tasks, or from another model.")


def _series(shown: "Series", style: str, nouns: tuple[str, str], more: str = "") -> None:
    from memkernel.cli.render import table
    from memkernel.cli.words import count

    def figure(value: float | None) -> str:
        return "-" if value is None else style.format(value)

    spread = f" ({figure(shown.low)} to {figure(shown.high)})" * (shown.low != shown.high)
    basis = f"{count(shown.attempts, 'attempt')} in {count(shown.searches, *nouns)}{more}"
    print(f"{figure(shown.value)}{spread}, from {basis}; {_TRENDS[shown.trend]}.")
    if len(shown.periods) > 1:
        rows = (
            (f"{p.start:%Y-%m-%d}", f"{p.end:%Y-%m-%d}", p.searches, p.attempts, figure(p.value))
            for p in shown.periods
        )
        table(("from", "to", nouns[1], "attempts", "mean"), rows)


def _calibration(shown: "Calibration") -> None:
    from memkernel.cli.render import facts

    if not shown.valid:
        print("No attempt has tested a forecast. Record `suggestion`, and one motif as `applied`.")
        return
    misses = f"\n{shown.below} fell short of their interval, and {shown.above} beat it"
    bands = shown.valid_by_forecast if len(shown.valid_by_forecast) > 1 else ()
    facts(
        [
            ("in the 80% interval", _rate(shown.coverage) + misses if shown.coverage else None),
            ("valid", "\n  ".join(map(_rate, (shown.valid, *bands)))),
        ]
    )


def _rate(rate: "Rate") -> str:
    observed = f"{rate.observed:.0%} of {rate.attempts} ({rate.low:.0%} to {rate.high:.0%})"
    return f"forecast {rate.forecast:.0%}, observed {observed}: {_FINDINGS[rate.finding]}"
