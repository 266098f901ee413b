"""Kernel Tuner's cache: the milliseconds that one kernel took with each set of params."""

import re
import zlib
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from memkernel.errors import InputError
from memkernel.identity.hardware import read_hardware
from memkernel.ingest.intake import Intake
from memkernel.ingest.logs.reading import document, has_keys, line_of, whole
from memkernel.ingest.logs.rows import ASK_HARDWARE, MAX_REASON, explain, import_rows, row_key
from memkernel.records import Language, Name, Report, Task, Verdict

_FAILURES: dict[str, Verdict] = {
    "InvalidConfig": "unsupported",
    "CompilationFailedConfig": "compile_error",
}
_HUGE = 1e12  # Older versions write 1e20 for a failure.
_LINKED = 2000  # About how many rows get a parent. Each costs several times the space and time.


class _Cache(BaseModel):
    device_name: str | None = None
    kernel_name: Name
    problem_size: Any = None
    objective: str | None = None
    tune_params_keys: list[Name] = Field(max_length=256)
    cache: dict[str, Any]


def recognises(head: str) -> bool:
    if not head.lstrip().startswith("{"):
        return False
    rows_first = re.search(r'"cache"\s*:\s*\{\s*"[^"]*,[^"]*"\s*:\s*\{', head)
    return has_keys(head, "tune_params_keys") or bool(rows_first and has_keys(head, "time"))


def read(intake: Intake, path: Path) -> None:
    text = whole(path)
    try:
        cache = _Cache.model_validate(_parse(path, text))
    except ValidationError as error:
        raise InputError(f"{path} is not a whole Kernel Tuner cache: {explain(error)}") from None
    named, given = (cache.device_name or "").strip(), intake.options.hardware
    # The name in a cache can be wrong, but one option cannot speak for a folder of them.
    hardware = (given or named) if intake.tree.single else (named or given)
    if not hardware:
        raise InputError(f"{path} {ASK_HARDWARE}")
    table = _Table(cache, hardware, intake.options.language)
    rows = ((partial(line_of, text, row[0]), row) for row in cache.cache.items())
    import_rows(intake, path, rows, table.report)


def _parse(path: Path, text: str) -> Any:
    """An interrupted run leaves the JSON unclosed."""
    try:
        return document(path, text)
    except InputError as error:
        if "EOF while parsing" not in str(error):
            raise
    # Back to the end of a row, since a time that is cut short would read as another time.
    return from_json(text[: text.rfind("}") + 1] or "{}", allow_partial=True)


class _Table:
    def __init__(self, cache: _Cache, hardware: str, language: Language | None) -> None:
        self._cache, self._hardware = cache, hardware
        size = cache.problem_size if isinstance(cache.problem_size, list) else [cache.problem_size]
        self._size = size = [_value(extent) for extent in size]
        known = all(isinstance(extent, int) and extent >= 0 for extent in size)
        self._task = Task(name=cache.kernel_name, shapes=(tuple(size),) if known else ())
        self._language = language or ("c" if read_hardware(hardware).kind == "cpu" else "cuda")
        self._timed: dict[tuple[Any, ...], str] = {}
        self._values: dict[int, dict[Any, None]] = defaultdict(dict)

    def report(self, entry: tuple[str, Any]) -> Report:
        name, row = entry
        if not isinstance(row, dict):
            raise ValueError(f"the row {name!r} is not an object")
        params = self._params(name, row)
        result = self._result(name, row)
        values = tuple(params.values())
        key = row_key("tuner", self._hardware, self._task.name, self._size, params, result)
        report = Report(
            task=self._task,
            hardware=self._hardware,
            language=self._language,
            params=params,
            key=key,
            parent_key=self._parent(values, zlib.crc32(key.encode())),
            **result,
        )
        if report.latency_ms:
            self._timed[values] = key
            for place, value in enumerate(values):
                self._values[place][value] = None
        return report

    def _params(self, name: str, row: dict[str, Any]) -> dict[str, Any]:
        names = self._cache.tune_params_keys
        if not all(param in row for param in names):
            if name.count(",") + 1 != len(names):
                raise ValueError(f"the row {name!r} does not give a value for each param")
            row = dict(zip(names, name.split(","), strict=True)) | row
        return {param: _value(row[param]) for param in names}

    def _result(self, name: str, row: dict[str, Any]) -> dict[str, Any]:
        failures = (row.get(field) for field in ("__error__", self._cache.objective or "time"))
        time = next((found for found in failures if isinstance(found, str)), row.get("time"))
        time = _literal(time) if isinstance(time, str) else time
        if isinstance(time, str):
            return {"verdict": _FAILURES.get(time, "runtime_error"), "reason": time[:MAX_REASON]}
        if isinstance(time, bool) or not isinstance(time, int | float) or not time > 0:
            raise ValueError(f"the row {name!r} has no time, or one that is not positive")
        if time >= _HUGE:
            return {"verdict": "runtime_error", "reason": "Kernel Tuner marked it as failed."}
        return {"verdict": "passed", "latency_ms": float(time)}

    def _parent(self, values: tuple[Any, ...], lot: int) -> str | None:
        """The key of an earlier, timed row that differs in one param, for a sample of the rows."""
        lot, draw = divmod(lot, len(self._cache.cache))
        if draw >= _LINKED:
            return None
        neighbours = [
            key
            for place, seen in self._values.items()
            for other in seen
            if other != values[place]
            and (key := self._timed.get((*values[:place], other, *values[place + 1 :])))
        ]
        return neighbours[lot % len(neighbours)] if neighbours else None


def _value(given: Any) -> Any:
    """16, 16.0 and "16" are one value."""
    value = given if isinstance(given, int | float) else _literal(str(given).strip() or "''")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _literal(text: str) -> bool | int | float | str:
    """A value as Python printed it."""
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"True": True, "False": False}.get(text.strip(), text.strip())
