"""A KernelBench run: eval_results.json, in milliseconds, beside the kernels that it judged."""

import os
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from memkernel.code.source import read_kernel
from memkernel.errors import InputError
from memkernel.ingest.intake import Intake
from memkernel.ingest.logs.reading import document, has_keys, line_of, whole
from memkernel.ingest.logs.rows import ASK_HARDWARE, MAX_REASON, import_rows, row_key
from memkernel.records import Report, Task, Verdict

_KERNEL = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel\.py")
_ERRORS: dict[str, Verdict] = {
    "compilation_error": "compile_error",
    "runtime_error": "runtime_error",
    "cuda_error": "runtime_error",
    "other_error": "runtime_error",
    "correctness_issue": "incorrect",
    "error_message": "harness_error",
    "error": "harness_error",
}
_SUSPECT = "KernelBench flagged its speedup as excessive, so its time is left out."


class _Row(BaseModel):
    sample_id: int = 0
    compiled: bool
    correctness: bool
    runtime: float | None = None
    runtime_stats: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None


def is_run_kernel(path: Path) -> bool:
    """Whether the file is imported with its run's results, rather than read as code."""
    return bool(_KERNEL.fullmatch(path.name)) and path.with_name("eval_results.json").is_file()


def recognises(head: str) -> bool:
    by_problem = re.match(r'\s*\{\s*"\d+"\s*:\s*[\[{]', head)
    return bool(by_problem) and has_keys(head, "compiled", "correctness")


def read(intake: Intake, path: Path) -> None:
    text = whole(path)
    rows = [
        (problem, row)
        for problem, samples in document(path, text).items()
        for row in (samples if isinstance(samples, list) else [samples])  # One, in early versions.
    ]
    named = {hardware for _, row in rows if (hardware := _hardware(row))}
    if not (named or intake.options.hardware):
        raise InputError(f"{path} {ASK_HARDWARE}")
    run = _Run(intake, path.parent, named.pop() if len(named) == 1 else intake.options.hardware)
    numbered = ((partial(line_of, text, row[0]), row) for row in rows)
    import_rows(intake, path, numbered, run.report, skip_unchanged=False)
    for kernel in sorted(run.unjudged) if not intake.tree.single else ():
        intake.skip(kernel, f"{path.name} has no result for it")


def _hardware(row: Any) -> str | None:
    for part in ("metadata", "runtime_stats"):
        if isinstance(row, dict) and isinstance(row.get(part), dict) and row[part].get("hardware"):
            return str(row[part]["hardware"])
    return None


class _Run:
    def __init__(self, intake: Intake, folder: Path, hardware: str | None) -> None:
        self._intake, self._folder, self._hardware = intake, folder, hardware
        self._kernels: dict[tuple[int, int], dict[int, Path]] = defaultdict(dict)
        self.unjudged: set[Path] = set()
        for path in folder.iterdir():
            if (name := _KERNEL.fullmatch(path.name)) and intake.tree.holds(path):
                level, problem, sample = map(int, name.groups())
                self._kernels[problem, sample][level] = path
                self.unjudged.add(path)
        levels = {level for found in self._kernels.values() for level in found}
        self._level = levels.pop() if len(levels) == 1 else None

    def report(self, entry: tuple[str, Any]) -> Report:
        if not entry[0].isdecimal():
            raise ValueError(f"{entry[0]!r} is not the number of a problem")
        problem, row = int(entry[0]), _Row.model_validate(entry[1])
        if not (hardware := _hardware(entry[1]) or self._hardware):
            raise ValueError(f"problem {problem} {ASK_HARDWARE}")
        found = self._kernels.get((problem, row.sample_id), {})
        self.unjudged -= set(found.values())
        if len(found) > 1:
            raise ValueError(f"problem {problem} has kernels of several levels; keep one a folder")
        level, path = next(iter(found.items()), (self._level, None))
        source = self._intake.tree.read(path) if path else None
        kernel = dict(read_kernel(source)) if source and source.strip() else {}
        result = _result(row)
        return Report(
            task=self._task(level, problem),
            hardware=hardware,
            key=row_key("kernelbench", hardware, level, problem, row.sample_id, source, result),
            **kernel or {"language": self._intake.options.language or "cuda"},
            **result,
        )

    def _task(self, level: int | None, problem: int) -> Task:
        """With its own name and file, if the problems are in the tree too."""
        tree = self._intake.tree
        for folder in (self._folder, *self._folder.parents):
            problems = folder / "KernelBench" / f"level{level}"
            if folder.is_relative_to(tree.root) and not os.path.islink(problems):  # noqa: PTH114
                for path in filter(tree.holds, problems.glob(f"{problem}_*.py")):
                    return Task(name=path.stem, source=tree.read(path))
        return Task(name=f"level_{level}_problem_{problem}" if level else f"problem_{problem}")


def _result(row: _Row) -> dict[str, Any]:
    notes = row.metadata or {}
    if row.compiled and row.correctness:
        if notes.get("excessive_speedup"):
            return {"verdict": "passed", "reason": _SUSPECT}
        # Milliseconds, though its source says otherwise; -1 if it was not timed.
        return {"verdict": "passed", "latency_ms": row.runtime if (row.runtime or 0) > 0 else None}
    for name, verdict in _ERRORS.items():
        if reason := str(notes.get(name) or "")[:MAX_REASON]:
            late = verdict == "harness_error" and re.search("timed out|timeout", reason.lower())
            return {"verdict": "timeout" if late else verdict, "reason": reason}
    return {"verdict": "incorrect" if row.compiled else "compile_error"}
