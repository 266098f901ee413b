"""Short phrases for figures. A difference inside the noise is never worded as a gain."""

import textwrap
from typing import Literal

from rich.text import Text

from memkernel.agent.budget import Cost
from memkernel.cli.output import printable
from memkernel.records import BLAMELESS, Attempt, Evidence, Provenance, Q, Task, Value

Baseline = Literal["parent", "eager", "compile"]
BASELINES: dict[Baseline, str] = {
    "parent": "its parent",
    "eager": "PyTorch eager",
    "compile": "torch.compile",
}
_STYLES = {"faster": "green", "slower": "red", "inconclusive": "dim", None: ""}


def plain(text: object, style: str = "") -> Text:
    """Text that rich will not read as markup."""
    return Text(printable(str(text)), style)


def milliseconds(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f} ms" if value >= 100 else f"{value:#.3g} ms"


def verdict(attempt: Attempt) -> Text:
    if attempt.retracted:
        return Text("retracted", "dim")
    style = "yellow" if attempt.verdict in BLAMELESS else "red"
    return Text(attempt.verdict, "green" if attempt.verdict == "passed" else style)


def ratio(attempt: Attempt, baseline: Baseline) -> Text:
    """For a table: `~` marks a difference inside the noise."""
    value, outcome = getattr(attempt.speedup, baseline), attempt.outcome(baseline)
    if value is None:
        return Text("-", "dim")
    if attempt.trust != "verified":
        return Text(f"{value:.2f}x {attempt.trust}")
    return Text(f"{'~' * (outcome == 'inconclusive')}{value:.2f}x", _STYLES[outcome])


def comparison(attempt: Attempt, baseline: Baseline) -> Text | None:
    if (value := getattr(attempt.speedup, baseline)) is None:
        return None
    found = attempt.measurement.against.get(baseline) if attempt.measurement else None
    if not found or attempt.trust != "verified":
        return Text(f"{value:.2f}x, as {attempt.trust}")
    finding = "no clear difference" if found.outcome == "inconclusive" else found.outcome
    figures = f"{found.low:.2f} to {found.high:.2f}; it takes {milliseconds(found.baseline_ms)}"
    return Text.assemble((f"{value:.2f}x, {finding}", _STYLES[found.outcome]), f" ({figures})")


def forecast(q: Q) -> str:
    return f"{q.speedup:.2f}x ({q.low:.2f} to {q.high:.2f})"


def expected(value: Value) -> str:
    """Drafts and repairs promise no speedup, and claims alone are no ground for showing one."""
    measured = value.wins + value.losses + value.inconclusive
    return forecast(value.q) if value.stage == "refine" and measured else "-"


def result(attempt: Attempt) -> Text:
    """Its speedup over its parent or, if it has none, its verdict and the reason."""
    if attempt.speedup.parent:
        said = ratio(attempt, "parent")
    else:
        reason = textwrap.fill(attempt.reason or "", 160).partition("\n")[0]
        said = verdict(attempt) + plain(f": {reason}" if reason else "")
    others = len(attempt.applied) - 1
    return said + Text(f", with {count(others, 'other motif')}" if others > 0 else "", "dim")


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def record(evidence: Evidence) -> str:
    wins, losses = count(evidence.wins, "win"), count(evidence.losses, "loss", "losses")
    return f"{wins}, {losses} on {count(evidence.tasks, 'task')}"


def provenance(origin: Provenance) -> str:
    lines = "-".join(map(str, dict.fromkeys(origin.lines or ())))
    place = ":".join(filter(None, (origin.path, lines)))
    licence = origin.licence and f"licence: {origin.licence}"
    parts = origin.repository, origin.commit and origin.commit[:10], place, licence, origin.attempt
    return ", ".join(filter(None, (*parts, origin.reporter)))


def claim(origin: Provenance) -> str:
    gain = origin.claimed_speedup and f"{origin.claimed_speedup:.2f}x, as claimed"
    return "; ".join(filter(None, (origin.claim, gain or None)))


def cost(spent: Cost) -> str | None:
    if not spent.calls:
        return None
    price = "price unknown" if spent.dollars is None else f"${spent.dollars:.4f}"
    tokens = f"{'about ' * spent.estimated}{spent.tokens:,} tokens"
    return f"{count(spent.calls, 'call')}, {tokens}, {price}"


def task(described: Task) -> str:
    shapes = ", ".join("x".join(map(str, shape)) or "scalar" for shape in described.shapes)
    facts = " ".join(filter(None, (described.dtype, shapes)))
    return f"{described.name} ({facts})" if facts else described.name
