"""Attempts, motifs and suggestions, for a person at a terminal."""

import difflib
import textwrap
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from memkernel import phrases
from memkernel.agent.budget import Cost
from memkernel.cli import styles
from memkernel.cli.styles import plain
from memkernel.harness.sizes import as_flags
from memkernel.records import (
    Appraisal,
    Attempt,
    Evidence,
    Example,
    FoundKernel,
    Generation,
    Motif,
    Profile,
    Suggestion,
)

Row = tuple[str, Text | str | None]
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}


def console() -> Console:
    found = Console(highlight=False, markup=False, emoji=False)
    if not found.is_terminal:
        found.width = 160
    return found


def facts(rows: Iterable[Row]) -> None:
    shown = [(name, value) for name, value in rows if value]
    width = max((len(name) for name, _ in shown), default=0) + 2
    for name, value in shown:
        lines = (value if isinstance(value, Text) else plain(value)).split("\n")
        for index, line in enumerate(lines):
            label = Text(("" if index else name).ljust(width), "dim")
            console().print(label + line, soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(*headings, box=None, pad_edge=False, header_style="dim")
    grid.columns[0].no_wrap = True
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    console().print(grid)


def _diff(before: str, after: str, context: int, indent: int = 0, numbered: bool = False) -> None:
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=context))[2:]
    for line in lines if numbered else ["..." if x[0] == "@" else x for x in lines[1:]]:
        text = plain(" " * indent + line.rstrip(), _DIFF_STYLES.get(line[0], ""))
        console().print(text, soft_wrap=True)


def measured(shown: Attempt) -> list[Row]:
    """What the harness found, from the latency on."""
    found = shown.measurement
    rows: list[Row] = [
        ("latency", (shown.latency_ms and styles.milliseconds(shown.latency_ms)) or None)
    ]
    if shown.ran_on == "interpreter":
        rows = [("latency", phrases.INTERPRETED)]
    rows += [
        (f"vs {name}", styles.comparison(shown, key)) for key, name in phrases.BASELINES.items()
    ]
    if found:
        rows.append(
            ("kernel", ", ".join(filter(None, (shown.language, found.kind, found.generality))))
        )
        if failure := found.failure:
            rows += [("check", failure.check), ("detail", failure.detail)]
            rows.append(("reproduce", failure.reproduce))
        rows += [("note", note) for note in found.notes]
    return rows + (profiled(shown.profile) if shown.profile else [])


def profiled(profile: Profile) -> list[Row]:
    figures = (f"{name} {figure}" for name, figure in phrases.figures(profile).items())
    return [
        ("function", profile.kernel and textwrap.shorten(profile.kernel, 200)),
        ("bottleneck", profile.bottleneck and f"{profile.bottleneck}: {profile.reason}"),
        ("profile", ", ".join(figures)),
        ("remarks", "\n".join(profile.remarks)),
    ]


def attempt(shown: Attempt, parent: Attempt | None = None) -> None:
    threads = f", {styles.count(shown.measurement.threads, 'thread')}" if shown.measurement else ""
    facts(
        [
            ("attempt", f"{shown.id}, {shown.trust}, by {shown.reporter}"),
            ("task", styles.task(shown.task)),
            ("hardware", shown.hardware + threads * (shown.language in ("c", "torch"))),
            ("parent", shown.parent),
            ("applied", ", ".join(shown.applied)),
            ("params", " ".join(f"{name}={value}" for name, value in shown.params.items())),
            ("model", _model(shown.generation) if shown.generation else None),
            ("verdict", styles.verdict(shown)),
            ("reason", shown.reason),
            *measured(shown),
        ]
    )
    if parent and parent.source and shown.source:
        console().print()
        _diff(parent.source, shown.source, 3, numbered=True)


def _model(call: Generation) -> str:
    return f"{call.model}, {styles.cost(Cost.of([call]))}; --json has the prompt and the reply"


def attempts(shown: Sequence[Attempt]) -> None:
    if not shown:
        console().print("No attempts yet. `memkernel optimize PROBLEM.py` makes some.")
        return
    headings = "attempt", "task", "change", "verdict", "latency", "vs parent", "vs eager"
    rows = (
        (
            *(row.id, row.task.name, ", ".join(row.applied) or row.stage or ""),
            *(styles.verdict(row), styles.milliseconds(row.latency_ms)),
            *(styles.ratio(row, "parent"), styles.ratio(row, "eager")),
        )
        for row in shown
    )
    table(headings, rows)


def by_size(shown: Sequence[Attempt]) -> None:
    headings = "attempt", "sizes", "verdict", "latency", "vs parent", "vs eager", "vs compile"
    rows = (
        (
            *(row.id, as_flags(row.task.sizes).replace("--set ", "")),
            *(styles.verdict(row), styles.milliseconds(row.latency_ms)),
            *(styles.ratio(row, baseline) for baseline in phrases.BASELINES),
        )
        for row in shown
    )
    table(headings, rows)
    for row in shown:
        if row.reason:
            console().print(plain(f"{row.id}: {row.reason}"), soft_wrap=True)


def motif(shown: Motif, evidence: Evidence, seen: Sequence[Example]) -> None:
    origin = shown.provenance
    facts(
        [
            ("motif", shown.id + ", retracted" * shown.retracted),
            ("title", shown.title),
            ("technique", f"{shown.technique} ({shown.language}, {shown.stage})"),
            ("symptom", shown.symptom),
            ("requires", ", ".join(shown.requires)),
            ("excludes", ", ".join(shown.excludes)),
            ("avoid", shown.avoid),
            ("evidence", phrases.record(evidence)),
            ("from", f"{origin.origin}: {phrases.provenance(origin)}".removesuffix(": ")),
            ("claim", phrases.claim(origin)),
            ("rewrite", "it applies itself, with no model" if shown.rewrite else None),
        ]
    )
    console().print()
    _diff(shown.before, shown.after, 99)
    if found := [example.provenance for example in seen if example.provenance.repository]:
        console().print()
        rows = ((p.origin, phrases.provenance(p), phrases.claim(p)) for p in found)
        table((styles.count(evidence.examples, "example"), "where", "claim"), rows)


def appraisal(shown: Appraisal) -> None:
    console().print()
    if not shown.values:
        console().print("No attempt has measured it yet, so it has no values.")
        return
    rows = (
        (
            *(value.hardware or "any", value.stage, phrases.expected(value)),
            *(f"{value.q.p_valid:.0%}", value.wins, value.losses),
            *(value.inconclusive, value.claimed),
        )
        for value in shown.values
    )
    table(("hardware", "stage", "expect", "valid", "wins", "losses", "unclear", "claimed"), rows)
    for title, found in (("Wins", shown.wins), ("Counter-examples", shown.counter_examples)):
        if found:
            console().print(f"\n{title}, latest first", style="bold")
            cases = ((a.id, styles.task(a.task), a.hardware, styles.result(a)) for a in found)
            table(("attempt", "task", "hardware", "result"), cases)


def kernel(shown: FoundKernel) -> None:
    rows: list[Row] = [("kernel", f"{shown.id}, {shown.name} ({shown.language})")]
    facts(
        [
            *rows,
            ("uses", ", ".join(shown.techniques)),
            ("from", phrases.provenance(shown.provenance)),
        ]
    )
    console().print(plain(f"\n{shown.source}"), soft_wrap=True, end="")


def kernels(shown: Sequence[FoundKernel]) -> None:
    if not shown:
        console().print("No such kernels. `memkernel ingest PATH` finds those of a repository.")
        return
    rows = ((k.id, k.name, k.language, k.provenance.path, ", ".join(k.techniques)) for k in shown)
    table(("kernel", "name", "language", "path", "uses"), rows)


def motifs(shown: Sequence[tuple[Motif, Evidence]]) -> None:
    rows = ((m.id, m.language, m.title, e.wins, e.losses, e.examples) for m, e in shown)
    table(("motif", "language", "title", "wins", "losses", "examples"), rows)


def suggestion(shown: Suggestion) -> None:
    out = console()
    if not shown.items:
        out.print("Nothing relevant is in memory.")
    for rank, item in enumerate(shown.items, 1):
        title = Text.assemble(f"{rank}. ", plain(item.motif.title, "bold"))
        out.print(title + plain(f"  {item.motif.id}", "dim"))
        expected = f"Expect {phrases.forecast(item.q)}. " * (item.evidence.tasks > 0)
        out.print(Padding(plain(expected + item.why), (0, 3), expand=False))
        if item.motif.provenance.repository:
            place = plain(phrases.provenance(item.motif.provenance), "dim")
            out.print(Padding(place, (0, 3), expand=False))
        _diff(item.motif.before, item.motif.after, 1, indent=3)
        out.print()
    if shown.kernels:
        out.print("Best known kernels", style="bold")
        attempts(shown.kernels)
    if shown.pitfalls:
        out.print("\nPitfalls", style="bold")
        attempts(shown.pitfalls)
