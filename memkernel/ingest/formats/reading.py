"""Reads logs, gzipped or not, within limits."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from memkernel.errors import InputError

MAX_DOCUMENT = 256 * 2**20  # Bytes of a file that is parsed whole, or of any gzip's content.
MAX_LINE = 32 * 2**20
_HEAD = 16 * 2**10


def _cp1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", errors="replace"), error.end


codecs.register_error("memkernel.cp1252", _cp1252)


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def _opened(path: Path, most: int | None = None) -> Iterator[io.TextIOWrapper]:
    """As `files.read_text` would decode it. `most` bounds its bytes, once unpacked."""
    try:
        with gzip.open(path) if _is_gzip(path) else path.open("rb") as file:
            # Seeking unpacks without keeping anything, so a bomb costs no memory.
            if most and file.seek(most) and file.read(1):
                raise InputError(f"{path} is over the limit of {most:,} bytes, once unpacked")
            file.seek(0)
            wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            file.seek(0)
            yield io.TextIOWrapper(file, "utf-16" if wide else "utf-8-sig", "memkernel.cp1252")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a damaged or cut-off gzip file; copy it again") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def head(path: Path) -> str:
    """Enough to tell its format by. Empty if it cannot be read."""
    try:
        with _opened(path) as file:
            return file.read(_HEAD)
    except InputError:
        return ""


def has_keys(text: str, *keys: str) -> bool:
    return all(re.search(rf'(?<!\\)"{key}"\s*:', text) for key in keys)


def whole(path: Path) -> str:
    with _opened(path, MAX_DOCUMENT) as file:
        return file.read()


def json_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Lines that are not blank, by number. An array with one item a line reads the same."""
    with _opened(path, MAX_DOCUMENT if _is_gzip(path) else None) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise InputError(f"{path}: line {number} is over {MAX_LINE:,} characters")
            if text := line.strip().removeprefix("[").rstrip(",] "):
                yield number, text


def document(path: Path, text: str) -> dict[str, Any]:
    """The parser refuses nesting deeper than 200."""
    try:
        parsed = from_json(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise InputError(f"{path} does not hold a JSON object")
    return parsed


def line_of(text: str, key: str) -> int:
    """Where an object or an array is given under this key."""
    found = re.search(rf'"{re.escape(key)}"\s*:', text)
    return text.count("\n", 0, found.start() if found else 0) + 1
