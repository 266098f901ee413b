"""A problem's module-level sizes, and overriding them."""

import ast
import re
from collections.abc import Mapping
from typing import Any

from memkernel.errors import InputError

Sizes = Mapping[str, Any]


def parse(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError as error:
        where = f"on line {error.lineno}: {error.msg}"
        raise InputError(f"the problem has a syntax error {where}; fix it and run again") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"the problem cannot be read as Python: {error}") from None


def _bound(statement: ast.stmt) -> list[str]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return []
    return [
        node.id
        for node in ast.walk(statement)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]


def size_names(source: str) -> list[str]:
    """The names that the problem assigns at module level, in order."""
    return list(dict.fromkeys(n for node in parse(source).body for n in _bound(node)))


def with_sizes(source: str, sizes: Sizes) -> str:
    """The source with each override in force before anything is derived from it."""
    known = size_names(source)
    for name in sizes:
        if name not in known:
            raise InputError(
                f"the problem has no size called {name!r}; "
                f"--set takes {', '.join(known) or 'nothing here'}"
            )
    # Offsets count bytes. Appending to the statement keeps the line numbers of errors right.
    lines = source.encode().splitlines(keepends=True)
    for node in reversed(parse(source).body):
        extra = "".join(f"; {n} = {_literal(sizes[n])!r}" for n in _bound(node) if n in sizes)
        row, column = (node.end_lineno or 1) - 1, node.end_col_offset
        lines[row] = lines[row][:column] + extra.encode() + lines[row][column:]
    return b"".join(lines).decode()


def _literal(value: Any) -> Any:
    # JSON has no tuples, and shapes are added to other tuples.
    return tuple(map(_literal, value)) if isinstance(value, list | tuple) else value


def parse_size(assignment: str) -> tuple[str, Any]:
    """Reads `NAME=VALUE`, where the value is a number or a shape such as `64,64`."""
    name, _, text = assignment.partition("=")
    try:
        value = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError):
        value = None
    if isinstance(value, tuple | list) and all(type(item) is int for item in value):
        return name.strip(), list(value)
    if isinstance(value, int | float) and abs(value) < 2**63:
        return name.strip(), value
    raise InputError(
        f"cannot read the size {assignment!r}; write NAME=NUMBER, or NAME=64,64 for a shape"
    )


def parse_shapes(text: str) -> list[dict[str, Any]]:
    """Reads `rows=64,cols=128;rows=256,cols=512`: one set of sizes between semicolons."""
    groups = [group.strip() for group in text.split(";") if group.strip()]
    if not groups:
        raise InputError("--shapes is empty; write NAME=VALUE,NAME=VALUE")
    return [dict(map(parse_size, re.split(r"[,\s](?=\s*[^\W\d]\w*\s*=)", g))) for g in groups]


def as_flags(sizes: Sizes) -> str:
    """The `--set` options that give these sizes."""

    def text(value: Any) -> str:
        if isinstance(value, list | tuple):
            return ",".join(map(str, value)) + "," * (len(value) == 1)
        return str(value)

    return " ".join(f"--set {name}={text(value)}" for name, value in sizes.items())
