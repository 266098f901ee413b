"""Print loop nests as plain C."""

import math
from collections.abc import Iterator
from ctypes import c_float

from memkernel.codegen.expr import Apply, Const, Expr, Index, Load, Local
from memkernel.codegen.schedule import Fold, Let, Loop, Nest, Start, Statement, Store

TYPES = {"float32": "float", "float64": "double", "int64": "long", "bool": "_Bool"}
TERNARY, OR, AND, COMPARE, ADD, MULTIPLY, UNARY, ATOM = range(8)
# On truth values & and | mean what && and || do, without a branch.
INFIX = {
    "or": ("|", OR),
    "and": ("&", AND),
    "lt": ("<", COMPARE),
    "le": ("<=", COMPARE),
    "gt": (">", COMPARE),
    "ge": (">=", COMPARE),
    "eq": ("==", COMPARE),
    "ne": ("!=", COMPARE),
    "add": ("+", ADD),
    "sub": ("-", ADD),
    "mul": ("*", MULTIPLY),
    "div": ("/", MULTIPLY),
}
PREFIX = {"neg": "-", "not": "!"}
# Each reduction's first value, and its step.
FOLDS = {
    "sum": (0.0, ["{acc} += {v};"]),
    "fmax": (-math.inf, ["{acc} = fmax{f}({acc}, {v});"]),
    "max": (-math.inf, ["{acc} = {v} > {acc} || {v} != {v} ? {v} : {acc};"]),
    "min": (math.inf, ["{acc} = {v} < {acc} || {v} != {v} ? {v} : {acc};"]),
    "argmax": (-math.inf, ["if ({v} > {acc}) {{", "    {acc} = {v};", "    {index} = {k};", "}}"]),
    "argmin": (math.inf, ["if ({v} < {acc}) {{", "    {acc} = {v};", "    {index} = {k};", "}}"]),
}


def print_c(nests: list[Nest]) -> str:
    """One function a nest, which takes the buffers it reads and then those it writes."""
    return "\n\n".join(["#include <math.h>", *map(_function, nests)]) + "\n"


def _function(nest: Nest) -> str:
    parameters = [f"const {TYPES[b.dtype]} *restrict {b.name}" for b in nest.reads]
    parameters += [f"{TYPES[b.dtype]} *restrict {b.name}" for b in nest.writes]
    head = f"void {nest.name}({', '.join(parameters)}) {{"
    if len(head) > 100:
        head = head.replace(", ", ",\n" + " " * len(f"void {nest.name}("))
    return "\n".join([head, *_block(nest.body), "}"])


def _block(body: list[Statement]) -> Iterator[str]:
    return (f"    {line}" for statement in body for line in _statement(statement))


def _statement(statement: Statement) -> list[str]:
    match statement:
        case Loop(Local(name=i), size, body):
            return [f"for (long {i} = 0; {i} < {size:d}; {i}++) {{", *_block(body), "}"]
        case Let(local, value):
            return [f"{TYPES[local.dtype]} {local.name} = {_text(value)};"]
        case Store(buffer, index, value):
            return [f"{buffer.name}[{_text(index)}] = {_text(value)};"]
        case Start(kind, acc, index):
            first = _statement(Let(acc, Const(acc.dtype, FOLDS[kind][0])))
            return [*first, f"long {index.name} = 0;"] if index else first
        case Fold(start, value, position):
            fields = {"acc": start.acc, "v": value, "index": start.index, "k": position}
            texts = {key: _text(expr) for key, expr in fields.items() if expr}
            return [line.format(f=_suffix(value), **texts) for line in FOLDS[start.kind][1]]


def _text(expr: Expr, least: int = TERNARY) -> str:
    """An expression, in brackets if it binds less tightly than `least`."""
    text, binding = _expression(expr)
    return text if binding >= least else f"({text})"


def _expression(expr: Expr) -> tuple[str, int]:
    match expr:
        case Local():
            return expr.name, ATOM
        case Const():
            text = _literal(expr)
            return text, UNARY if text.startswith("-") else ATOM
        case Load():
            return f"{expr.buffer.name}[{_text(expr.index)}]", ATOM
        case Index():
            terms = [_text(term) + (f" * {n:d}" if n != 1 else "") for term, n in expr.terms]
            terms += [f"{expr.offset:d}"] if expr.offset or not terms else []
            return " + ".join(terms), ADD
        case Apply():
            return _application(expr)
    raise TypeError(f"{type(expr).__name__} has not been scheduled")


def _application(expr: Apply) -> tuple[str, int]:
    op, args = expr.op, expr.args
    if op in INFIX:
        symbol, binding = INFIX[op]
        left, right = (binding, binding + 1) if binding > COMPARE else (ADD, ADD)
        return f"{_text(args[0], left)} {symbol} {_text(args[1], right)}", binding
    if op in PREFIX or op == "cast":
        return PREFIX.get(op, f"({TYPES[expr.dtype]})") + _text(args[0], ATOM), UNARY
    if op == "where":
        return "{} ? {} : {}".format(*(_text(arg, OR) for arg in args)), TERNARY
    return f"{op}{_suffix(expr)}({', '.join(map(_text, args))})", ATOM


def _suffix(expr: Expr) -> str:
    return "f" if expr.dtype == "float32" else ""


def _literal(const: Const) -> str:
    if const.dtype in ("int64", "bool"):
        return f"{const.value:d}"
    value = c_float(const.value).value if _suffix(const) else const.value
    if not math.isfinite(value):
        return {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}[str(value)]
    if not _suffix(const):
        return repr(value)
    roundings = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return f"{next(x for x in roundings if c_float(x).value == value)!r}f"
