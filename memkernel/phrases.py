"""Short phrases for figures. A difference inside the noise is never worded as a gain."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from memkernel.records import (
    BLAMELESS,
    Attempt,
    Author,
    Case,
    Change,
    Comparison,
    Evidence,
    Match,
    Motif,
    Profile,
    Provenance,
    Q,
    Task,
    Value,
)
from memkernel.records.summaries import Payoff, Rate, Series

Baseline = Literal["parent", "eager", "compile"]
Tone = Literal["good", "bad", "odd", "dim", ""]
BASELINES: dict[Baseline, str] = {
    "parent": "its parent",
    "eager": "PyTorch eager",
    "compile": "torch.compile",
}
TRENDS = {
    None: "too few to show a trend",
    "unclear": "no clear change between the earlier half and the later",
    "improving": "better in the later half than in the earlier, beyond noise",
    "worsening": "worse in the later half than in the earlier, beyond noise",
}
FINDINGS = {
    None: "too few to judge",
    "consistent": "consistent with that",
    "higher": "clearly more",
    "lower": "clearly fewer",
}
TREND_CAVEAT = "A trend can also come from easier or harder tasks, or from another model."
INTERPRETED = "not timed: there is no GPU, so it ran under Triton's interpreter"
_TONES: dict[str | None, Tone] = {"faster": "good", "slower": "bad", "inconclusive": "dim"}
_FIGURES = {
    **dict.fromkeys(("roofline_share", "occupancy", "achieved_occupancy"), ".0%"),
    "occupancy_at_best": ".0%",
    **dict.fromkeys(("bytes", "flops", "registers", "spill_bytes", "shared_bytes"), ",.0f"),
    "spilled_registers": ".0f",
}


class Phrase(NamedTuple):
    text: str
    tone: Tone = ""
    aside: str = ""


def milliseconds(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f} ms" if value >= 100 else f"{value:#.3g} ms"


def limited(attempt: Attempt) -> str:
    """Empty if no limit is known."""
    return "".join(
        f"{', ' if at else 'limited to '}{one.to}" for at, one in enumerate(attempt.limits)
    )


def costs(attempt: Attempt) -> dict[str, str]:
    """The times beside its latency."""
    if not (found := attempt.measurement):
        return {}
    times = {
        "wall time": found.wall_ms,
        "set-up": found.setup_ms,
        "first call": found.first_call_ms,
    }
    return {name: milliseconds(value) for name, value in times.items() if value}


def verdict(attempt: Attempt) -> Phrase:
    if attempt.retracted:
        return Phrase("retracted", "dim")
    if attempt.refuted_by:
        return Phrase(
            "refuted", "bad", f"the harness found this code wrong in {attempt.refuted_by}"
        )
    if attempt.verdict == "passed":
        return Phrase("passed", "good")
    return Phrase(attempt.verdict, "odd" if attempt.verdict in BLAMELESS else "bad")


def ratio(attempt: Attempt, baseline: Baseline) -> Phrase:
    """For a table: `~` marks a difference inside the noise. The aside is any lesser trust,
    or the clock where it is not the latency's."""
    value, outcome = getattr(attempt.speedup, baseline), attempt.outcome(baseline)
    if value is None:
        return Phrase("-", "dim")
    if attempt.trust != "verified":
        return Phrase(f"{value:.2f}x", "", attempt.trust)
    text = f"{'~' * (outcome == 'inconclusive')}{value:.2f}x"
    return Phrase(text, _TONES.get(outcome, ""), "wall" * _by_wall_time(attempt, baseline))


def _by_wall_time(attempt: Attempt, baseline: Baseline) -> bool:
    """On a GPU the latency is device time, and yet the cost of launching may decide."""
    found, measured = attempt.against.get(baseline), attempt.measurement
    return bool(measured and measured.wall_ms and found and found.clock == "wall")


def comparison(attempt: Attempt, baseline: Baseline) -> Phrase | None:
    if (value := getattr(attempt.speedup, baseline)) is None:
        why = baseline == "parent" and attempt.uncompared
        return Phrase(f"not compared: {why}", "odd") if why else None
    found = attempt.against.get(baseline)
    if not found or attempt.trust != "verified":
        return Phrase(f"{value:.2f}x, as {attempt.trust}")
    # After a second measurement, the parent's time is from another moment than the latency.
    agrees = math.isclose(found.baseline_ms, value * (attempt.latency_ms or 0), rel_tol=0.05)
    theirs = f"; it takes {milliseconds(found.baseline_ms)}" * agrees
    figures = f"({found.low:.2f} to {found.high:.2f}{theirs})"
    clock = " in wall time" * _by_wall_time(attempt, baseline)
    return Phrase(f"{value:.2f}x, {_finding(found.outcome)}{clock}", _TONES[found.outcome], figures)


def _finding(outcome: str | None) -> str | None:
    return "no clear difference" if outcome == "inconclusive" else outcome


def result(change: Change | Match) -> str:
    gain = change.speedup or change.provenance.claimed_speedup
    figure = gain and f"{gain:.2f}x{f', as {change.trust}' * (change.trust != 'verified')}"
    return ", ".join(filter(None, (_finding(change.outcome), figure or None))) or "not timed"


def match(found: Match) -> str:
    if found.kind == "kernel":
        return f"a kernel in {found.language}"
    where = f" on {found.hardware}" * bool(found.hardware)
    return f"a change to {found.task} in {found.language}{where}: {result(found)}"


def case(found: Case) -> list[str]:
    """Its name, its parent's figure, its own, and their ratio."""
    values = (f"{v:.4g} {found.unit}" if v else "-" for v in (found.parent_value, found.value))
    if not (against := found.against_parent):
        return [found.name, *values, "-"]
    return [found.name, *values, f"{against.speedup:.2f}x, {_finding(against.outcome)}"]


def symptom(motif: Motif) -> str:
    """The first way of saying it. The others are there to be searched."""
    return motif.symptom.partition("\n")[0]


def figures(profile: Profile) -> dict[str, str]:
    """Its main metrics, by name."""
    return {
        name.replace("_", " "): format(profile.metrics[name], style)
        for name, style in _FIGURES.items()
        if name in profile.metrics
    }


def forecast(q: Q | Comparison) -> str:
    return f"{q.speedup:.2f}x ({q.low:.2f} to {q.high:.2f})"


def promises(value: Value) -> bool:
    """Drafts and repairs promise no speedup, and claims alone are no ground for showing one."""
    return value.stage == "refine" and value.wins + value.losses + value.inconclusive > 0


def expected(value: Value) -> str:
    return forecast(value.q) if promises(value) else "-"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def record(evidence: Evidence) -> str:
    wins, losses = count(evidence.wins, "win"), count(evidence.losses, "loss", "losses")
    return f"{wins}, {losses} on {count(evidence.tasks, 'task')}"


def place(origin: Provenance) -> str:
    lines = "-".join(map(str, dict.fromkeys(origin.lines or ())))
    return ":".join(filter(None, (origin.path, lines)))


def provenance(origin: Provenance) -> str:
    licence = origin.licence and f"licence: {origin.licence}"
    commit = origin.commit and origin.commit[:10]
    parts = origin.repository, commit, place(origin), licence, origin.attempt, origin.reporter
    return ", ".join(filter(None, parts))


def authors(held: Sequence[Author]) -> str:
    def one(author: Author) -> str:
        notes = ["as a file says"] * author.imported + [f"through {id}" for id in author.via[-1:]]
        notes += [] if author.approved else ["not approved"]
        return f"{author.name} ({', '.join(notes)})" if notes else author.name

    return ", ".join(map(one, held))


def claim(origin: Provenance) -> str:
    gain = origin.claimed_speedup and f"{origin.claimed_speedup:.2f}x, as claimed"
    return "; ".join(filter(None, (origin.claim, gain or None)))


def inputs(described: Task) -> str:
    shapes = ", ".join("x".join(map(str, shape)) or "scalar" for shape in described.shapes)
    return " ".join(filter(None, (described.dtype, shapes)))


def task(described: Task) -> str:
    return f"{described.name} ({facts})" if (facts := inputs(described)) else described.name


def window(payoff: Payoff) -> str:
    """What a payoff was read from."""
    return (
        f"From {'the latest ' * payoff.truncated}{count(payoff.attempts, 'attempt')} since "
        f"{payoff.since:%Y-%m-%d}: {payoff.verified} verified, "
        f"{payoff.attempts - payoff.verified} reported."
    )


def basis(series: Series, nouns: tuple[str, str], unsolved: int = 0) -> str:
    more = f", {unsolved} with no valid kernel yet" * bool(unsolved)
    found = f"{count(series.attempts, 'attempt')} in {count(series.searches, *nouns)}"
    return f"from {found}{more}; {TRENDS[series.trend]}."


def rate(found: Rate) -> str:
    observed = f"{found.observed:.0%} of {found.attempts} ({found.low:.0%} to {found.high:.0%})"
    return f"forecast {found.forecast:.0%}, observed {observed}: {FINDINGS[found.finding]}"
