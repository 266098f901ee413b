"""The timings that a README's table publishes for a ladder's steps."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from memkernel.errors import InputError
from memkernel.ingest.ladders import Ladder, Step
from memkernel.ingest.tree import Tree
from memkernel.knowledge.hardware import read_hardware

_MILLISECONDS = {"s": 1e3, "sec": 1e3, "ms": 1, "us": 1e-3, "\u00b5s": 1e-3, "ns": 1e-6}
_MILLISECONDS |= {"seconds": 1e3, "\u03bcs": 1e-3}
_UNIT = re.compile(rf"(?<![/a-z])({'|'.join(_MILLISECONDS)})\b")
_RATE = re.compile(r"flop|[gt]i?b/s|throughput|bandwidth|speed|relative")
_TIME = re.compile(r"time|latency|duration|cycles")
_SETTING = re.compile(
    r"[mnkbtc]|(\w+ )?(shape|dims?|dtype|precision|gpu|device|hardware|cpu|length|elements)"
    r"|((?!block|tile)\w+[ _])?size|batch|rows|col(umn)?s"
)
_FIGURE = re.compile(r"[~\u2248]?\s*(\d+(?:,\d{3})*(?:\.\d+)?)\s*([^\d,.]*)")
_NUMBERED = re.compile(r"(?:(?:kernel|step|version|v|k)[ _#-]?)?(\d+)\b(?!\.\d)")


@dataclass(frozen=True)
class Timings:
    speeds: dict[int, float]  # by step; only their ratios mean anything
    latencies: dict[int, float]  # in milliseconds, where the table has a unit of time
    labels: dict[int, str]
    hardware: str | None = None


NONE = Timings({}, {}, {})


def published(tree: Tree, ladder: Ladder, others: list[Ladder]) -> Timings:
    """From the nearest README that has them. A bare number counts only if no other ladder
    under that README could be meant."""
    first = ladder.steps[0].path
    for folder in (folder for folder in first.parents if folder.is_relative_to(tree.root)):
        alone = sum(other.steps[0].path.is_relative_to(folder) for other in others) == 1
        for readme in sorted(folder.glob("[Rr][Ee][Aa][Dd][Mm][Ee]*.[Mm][Dd]")):
            found = (_read(ladder, rows, alone, prose) for prose, rows in _tables(tree, readme))
            if fullest := max(filter(None, found), key=lambda t: len(t.speeds), default=None):
                return fullest
    return NONE


def _tables(tree: Tree, readme: Path) -> Iterator[tuple[str, list[list[str]]]]:
    """Each table's rows, with the prose before it."""
    with suppress(InputError):
        # A comment just above a table would swallow it.
        parser = MarkdownIt("commonmark").enable("table").disable("html_block")
        prose, rows, inside = "", list[list[str]](), False
        for token in parser.parse(tree.read(readme)):
            if token.type in ("table_open", "table_close"):
                if not (inside := token.type == "table_open"):
                    yield prose, rows
                rows = []
            elif token.type == "tr_open":
                rows.append([])
            elif token.type == "inline":
                text = "".join(
                    child.content or " " * child.type.endswith("break")
                    for child in token.children or ()
                )
                if inside:
                    rows[-1].append(text.strip())
                else:
                    prose += f"\n{text}"


def _read(ladder: Ladder, rows: list[list[str]], alone: bool, prose: str) -> Timings | None:
    headings = [heading.lower() for heading in rows[0]]
    named = [(step, row) for row in rows[1:] if (step := _step(ladder, row, alone))]
    if len({step.number for step, _ in named}) < len(named):
        return None  # several sizes or devices: which to compare is not clear
    for column, heading in enumerate(headings):
        if _SETTING.fullmatch(heading) and len({row[column] for _, row in named}) > 1:
            return None  # The steps were not timed on the same thing.
    for column, heading in list(enumerate(headings))[1:]:
        speeds, latencies = {}, {}
        for step, row in named:
            cell = _FIGURE.fullmatch(row[column].lower())
            if not cell or not 0 < (value := float(cell[1].replace(",", ""))) < 1e15:
                continue
            about = f"{cell[2]} {heading}"
            if unit := _UNIT.search(about):
                latencies[step.number] = value = value * _MILLISECONDS[unit[1]]
            if unit or _TIME.search(about) or _RATE.search(about):
                speeds[step.number] = 1 / value if unit or _TIME.search(about) else value
        if len(speeds) > 1:
            labels = {
                step.number: f"{row[0]}: {row[column]} {rows[0][column]}" for step, row in named
            }
            return Timings(speeds, latencies, labels, _hardware(f"{prose}\n{rows[0][column]}"))
    return None


def _step(ladder: Ladder, row: list[str], alone: bool) -> Step | None:
    words = set(re.findall(r"[\w-]+", " ".join(row[:2])))
    shared = len({step.kernel.name for step in ladder.steps}) < len(ladder.steps)
    for step in ladder.steps:
        if step.name in words or (step.kernel.name in words and not shared):
            return step
    found = _NUMBERED.match(row[0].lower()) if alone else None
    return next((step for step in ladder.steps if found and step.number == int(found[1])), None)


def _hardware(prose: str) -> str | None:
    """The device that is named last."""
    devices = [read_hardware(line[:256]) for line in re.split(r"[\n(),;]|\. ", prose[-3000:])]
    known = [d.device for d in devices if d.architecture and d.device.isalnum()]
    return next((name.upper() for name in known[::-1] if not name.isalpha()), None)
