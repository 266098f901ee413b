"""Recognising sums, maxima and minima, however they are spelt."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from ast_grep_py import SgNode

from memkernel.code.loops.program import Loop, Program, Variable, callee, target, writes
from memkernel.code.syntax import bare, contains, field_text, find, operands, parse, part

_OPERATORS: dict[str, Callable[[float, float], float]] = {
    ">": operator.gt,
    "<": operator.lt,
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "||": lambda a, b: bool(a or b),
    "|": lambda a, b: bool(a or b),
    "&&": lambda a, b: bool(a and b),
    "&": lambda a, b: bool(a and b),
}
_FUNCTIONS: dict[str, Callable[[float, float], float]] = {
    "max": max,
    "min": min,
    "fmax": lambda a, b: b if math.isnan(a) else max(a, b),
    "fmin": lambda a, b: b if math.isnan(a) else min(a, b),
}


class Update(NamedTuple):
    operator: str  # As OpenMP names it, or `max_nan` and `min_nan`, which a NaN wins.
    node: SgNode


def carried(program: Program, loop: Loop) -> dict[Variable | None, str | None]:
    """Each scalar from outside that a loop writes, with its operator if it is a reduction."""
    targets = [target(write) for write in writes(loop.body)]
    written = [program.variable(node) for node in targets if node.kind() == "identifier"]
    return {
        variable: _reduction(program, loop, variable) if variable else None
        for variable in dict.fromkeys(written)
        if not loop.owns(variable)
    }


def _reduction(program: Program, loop: Loop, variable: Variable) -> str | None:
    found = [update(program, w, variable) for w in variable.writes if contains(loop.body, w)]
    updates = [u for u in found if u]
    uses = program.uses(variable, loop.node)
    if (
        variable.shape == "scalar"
        and len(updates) == len(found)
        and len({u.operator for u in updates}) == 1
        and all(any(contains(u.node, use) for u in updates) for use in uses)
    ):
        return updates[0].operator
    return None


def update(program: Program, write: SgNode, variable: Variable) -> Update | None:
    """How one statement folds a value into a variable, if that is all it does."""
    statement = write.parent()
    if not statement or statement.kind() != "expression_statement":
        return None
    sign, value = field_text(write, "operator"), bare(part(write, "right"))
    uses = len(program.uses(variable, value))
    if sign != "=":
        folded = {"+=": "+", "-=": "+", "++": "+", "--": "+", "*=": "*"}.get(sign)
        return Update(folded, write) if folded and not uses else None
    sides = [field_text(value, "left"), field_text(value, "right")]
    if field_text(value, "operator") in ("+", "*") and variable.name in sides and uses == 1:
        return Update(field_text(value, "operator"), write)
    guard = guard_of(statement) if not uses else None
    if guard and len(find(guard, "expression_statement")) == 1:
        extreme = extremum(program, variable.name, value, part(guard, "condition"))
        return Update(extreme, guard) if extreme else None
    extreme = extremum(program, variable.name, value, None)
    return Update(extreme, write) if extreme else None


def guard_of(statement: SgNode) -> SgNode | None:
    """The `if` without an `else` that directly holds a statement."""
    outer = statement.parent()
    outer = outer.parent() if outer and outer.kind() == "compound_statement" else outer
    is_guard = outer and outer.kind() == "if_statement" and not outer.field("alternative")
    return outer if is_guard else None


def extremum(program: Program, name: str, value: SgNode, condition: SgNode | None) -> str | None:
    """Tell a maximum from a minimum by trying the update on a few numbers."""

    def outcome(old: float, new: float) -> float:
        trial = _Trial(program, new)
        taken = condition is None or trial.run(condition, {name: old})
        return trial.run(value, {name: old}) if taken else old

    try:
        kind = {(2, 2): "max", (1, 1): "min"}.get((int(outcome(1, 2)), int(outcome(2, 1))))
        keeps_nan = math.isnan(outcome(1, math.nan)) and math.isnan(outcome(math.nan, 1))
    except (_UnreadableError, RecursionError):
        return None
    return f"{kind}_nan" if kind and keeps_nan else kind


def takes_ties(program: Program, name: str, condition: SgNode) -> bool:
    """For a condition that `extremum` has read: whether an equal value replaces the old one."""
    return bool(_Trial(program, 1).run(condition, {name: 1}))


class _UnreadableError(Exception):
    pass


class _Trial:
    """Evaluates comparisons of known names with one other expression, which is worth `new`."""

    def __init__(self, program: Program, new: float) -> None:
        self.program, self.new, self.other = program, new, ""

    def run(self, node: SgNode, known: dict[str, float]) -> float:
        node = bare(node)
        kind, sign = node.kind(), field_text(node, "operator")
        if node.text() in known:
            return known[node.text()]
        if kind == "conditional_expression":
            branches = [
                self.run(part(node, name), known) for name in ("consequence", "alternative")
            ]
            return branches[0] if self.run(part(node, "condition"), known) else branches[1]
        if kind == "binary_expression" and sign in _OPERATORS:
            left, right = (self.run(part(node, side), known) for side in ("left", "right"))
            return _OPERATORS[sign](left, right)
        if kind == "unary_expression" and sign == "!":
            return not self.run(part(node, "argument"), known)
        if kind == "call_expression" and callee(node) == "isnan":
            return any(math.isnan(self.run(a, known)) for a in operands(part(node, "arguments")))
        if known.keys() & {name.text() for name in find(node, "identifier")}:
            return self._call(node, known)
        text = "".join(node.text().split())
        if self.other not in ("", text):
            raise _UnreadableError
        self.other = text
        return self.new

    def _call(self, node: SgNode, known: dict[str, float]) -> float:
        values = [self.run(argument, known) for argument in operands(part(node, "arguments"))]
        function = self.program.functions.get(callee(node))
        if len(values) != 2:
            raise _UnreadableError
        if function is None and (builtin := _FUNCTIONS.get(callee(node).removesuffix("f"))):
            return builtin(*values)
        if function is None:
            raise _UnreadableError
        macro = function.kind() == "preproc_function_def"
        body = (
            parse(f"return {field_text(function, 'value')};") if macro else part(function, "body")
        )
        statements = operands(body)
        if [statement.kind() for statement in statements] != ["return_statement"]:
            raise _UnreadableError
        parameters = [name.text() for name in find(function, "identifier")[1:3]]
        return self.run(statements[0].children()[1], dict(zip(parameters, values, strict=False)))
