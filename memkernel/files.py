"""Reading text files as people save them, and writing them whole or not at all."""

import codecs
import os
import shutil
from pathlib import Path

from memkernel.errors import InputError


def read_text(path: Path, limit: int, strict: bool = False) -> str:
    """Any usual encoding and line ending gives the same text. `limit` is in bytes."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise InputError(f"{path} is over the limit of {limit:,} bytes")
    return decode(data, str(path), strict)


def decode(data: bytes, name: str, strict: bool = False) -> str:
    """Unless `strict`, what is not Unicode is taken to be Windows-1252."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        if strict and b"\0" not in data:
            line = data.count(b"\n", 0, error.start) + 1
            raise InputError(f"{name} is not UTF-8, at line {line}") from None
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{name} is not a text file")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_writable(path: Path) -> None:
    """Fails before the work is done, not after."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist; create it or name another")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{path} cannot be written; name another file")


def copy_file(source: Path, target: Path) -> None:
    try:
        shutil.copyfile(source, target)
    except OSError as error:
        raise InputError(f"cannot keep {source} as {target}: {error.strerror}") from None


def write_text(path: Path, text: str) -> None:
    try:
        if path.exists() and not path.is_file():  # such as /dev/null, which must not be replaced
            path.write_text(text, encoding="utf-8")
            return
        target = path.resolve()
        partial = target.with_name(f".{target.name}.{os.getpid()}")
        partial.write_text(text, encoding="utf-8")
        partial.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
