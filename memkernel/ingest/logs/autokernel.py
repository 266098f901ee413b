"""AutoKernel's results.tsv: one experiment a row, in microseconds.

An agent types these rows, and real files put unrelated work, in other units, under one
kernel_type. So a speedup is taken only from rows whose own figures show that they are comparable.
"""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from memkernel.errors import InputError
from memkernel.ingest.intake import Intake
from memkernel.ingest.logs.reading import whole
from memkernel.ingest.logs.rows import ASK_HARDWARE, MAX_REASON, import_rows, row_key
from memkernel.records import Language, Report, Speedup, Task, Verdict

_NEEDED = {"kernel_type", "latency_us", "correctness"}
_NUMBERS = ("experiment", "throughput_tflops", "latency_us", "pct_peak", "speedup_vs_pytorch")
_VERDICTS: dict[str, Verdict] = {
    **dict.fromkeys(("PASS", "PASSED", "KEEP", "KEPT", "REVERT", "REVERTED"), "passed"),
    **dict.fromkeys(("FAIL", "FAILED"), "incorrect"),
    **dict.fromkeys(("CRASH", "ERROR"), "runtime_error"),
    **dict.fromkeys(("KILL", "BLOCKED", "DEFERRED", "SKIP"), "unsupported"),
    "TIMEOUT": "timeout",
}
_MISSING = {"", "-", "--", "n/a", "na", "nan", "none", "null"}
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_AGREEMENT = 0.015


class _Figures(NamedTuple):
    """What a row of the benchmark's own output implies."""

    experiment: float
    work: float  # The same for one shape.
    peak: float  # The same for one GPU.
    rounding: float  # Of the peak, as a share.
    latency: float
    key: str

    def follows(self, other: "_Figures") -> bool:
        peaks = min(self.rounding + other.rounding, 2 * _AGREEMENT) + 0.002
        return (
            self.experiment > other.experiment
            and math.isclose(self.work, other.work, rel_tol=_AGREEMENT)
            and math.isclose(self.peak, other.peak, rel_tol=peaks)
        )


def recognises(head: str) -> bool:
    return _header(normalize("NFKC", head)) is not None


def read(intake: Intake, path: Path) -> None:
    if not (hardware := intake.options.hardware):
        raise InputError(f"{path} {ASK_HARDWARE}")
    rows = list(_rows(normalize("NFKC", whole(path))))
    cells = [row.get(name, "") for _, row in rows for name in _NUMBERS]
    log = _Log(hardware, intake.options.language or "triton", _decimal_mark(cells))
    import_rows(intake, path, rows, log.report)


def _names(line: str, separator: str) -> list[str]:
    return [re.sub(r"\W+", "_", cell.lower()).strip("_") for cell in line.split(separator)]


def _header(text: str) -> tuple[int, str, list[str]] | None:
    """Its line, counted from 1, its separator and its columns."""
    for number, line in enumerate(text.split("\n", 50)[:50], 1):
        for separator in "\t;,|" if "latency" in line.lower() else "":
            if set(names := _names(line, separator)) >= _NEEDED:
                return number, separator, names
    return None


def _rows(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    header = _header(text)
    assert header
    start, separator, names = header
    lines = list(io.StringIO(text))[start:]
    place = 0
    while place < len(lines):
        # AutoKernel quotes nothing, so a stray quote must not swallow the rows after it.
        reader = csv.reader(lines[place : place + 20], delimiter=separator, strict=True)
        try:
            cells, taken = next(reader), reader.line_num
        except csv.Error:
            taken = 0
        if not taken or (taken > 1 and len(cells) != len(names)) or _swallows(cells, separator):
            cells, taken = lines[place].split(separator), 1
        row = dict(zip(names, (cell.strip() for cell in cells), strict=False))
        comment = lines[place].startswith(("#", "```"))
        if any(row.values()) and not comment and _names(lines[place], separator) != names:
            yield start + place + 1, row
        place += taken


def _swallows(cells: list[str], separator: str) -> bool:
    """Whether a quoted cell holds what looks like another row."""
    return any(line.count(separator) > 6 for cell in cells for line in cell.split("\n")[1:])


def _decimal_mark(cells: list[str]) -> str | None:
    """None if the file does not show whether 1,234 is a thousand or one."""
    clear = (cell for cell in cells if not _GROUPED.fullmatch(cell))
    marks = [found[1] for cell in clear if (found := re.search(r"([,.])\d*\D*$", cell))]
    return max(".,", key=marks.count) if marks else None


class _Log:
    def __init__(self, hardware: str, language: Language, mark: str | None) -> None:
        self._hardware, self._language, self._mark = hardware, language, mark
        self._kind = ""
        self._kept: _Figures | None = None

    def report(self, row: dict[str, str]) -> Report:
        if missing := sorted(name for name in _NEEDED if name not in row):
            raise ValueError(f"the row has no {missing[0]}; it has too few columns")
        status, kind = row["correctness"].upper(), row["kernel_type"]
        if not (verdict := _VERDICTS.get(re.split(r"\W", status)[0])):
            raise ValueError(f"correctness is {status!r}, not one of PASS, FAIL, KEEP or REVERT")
        numbers = [self._number(name, row.get(name, "")) for name in _NUMBERS]
        experiment, tflops, microseconds, share, eager = numbers
        tag, description = row.get("tag", ""), " ".join(row.get("description", "").split())
        reverted = any(text.upper().startswith("REVERT") for text in (status, tag, description))
        if status.startswith("REVERT") and not microseconds:
            verdict = "unsupported"  # Nothing says that it ran.
        key = row_key("autokernel", self._hardware, kind, tag, status, numbers, description)
        latency = float(f"{microseconds / 1000:.12g}") if verdict == "passed" else 0
        figures = None
        if latency and tflops and share:
            figures = _Figures(
                experiment, tflops * latency, tflops / share, 0.05 / share, latency, key
            )
        parent = self._kept if kind == self._kind else None
        # A row may have been reverted for being wrong, so it is never shown as a gain.
        linked = figures and parent and figures.follows(parent)
        gained = figures and parent and figures.latency < parent.latency
        report = Report(
            task=Task(name=kind),
            hardware=self._hardware,
            language=self._language,
            verdict=verdict,
            reason=f"{status} {tag}: {description}"[:MAX_REASON],
            latency_ms=latency or None,
            speedup=Speedup(eager=eager if figures and eager and not reverted else None),
            key=key,
            parent_key=parent.key if parent and linked and not (reverted and gained) else None,
        )
        # The next experiment starts from the last that was kept.
        self._kind, self._kept = kind, figures if verdict == "passed" and not reverted else parent
        return report

    def _number(self, name: str, cell: str) -> float:
        """Zero where there is none."""
        text = re.sub(r"[\s'\u2019]|[%x]$", "", cell)
        if text.lower() in _MISSING:
            return 0.0
        if self._mark is None and "," in text:
            raise ValueError(f"{name} is {cell!r}, which could be read two ways; use a point")
        grouping = "." if self._mark == "," else ","
        if re.fullmatch(rf"\d{{1,3}}(\{grouping}\d{{3}})+([,.]\d*)?", text):
            text = text.replace(grouping, "")
        try:
            number = float(text.replace(",", "."))
        except ValueError:
            number = 0.0 if name == "experiment" else math.nan
        if not 0 <= number < math.inf:
            raise ValueError(f"{name} is {cell!r}, which is not a number of zero or more")
        return number
