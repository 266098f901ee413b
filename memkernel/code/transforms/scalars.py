"""Taking work out of hot loops, one value at a time."""

import math
from collections.abc import Iterator

from ast_grep_py import SgNode

from memkernel.code.loops.affine import tile_of
from memkernel.code.loops.dependence import accesses, is_plain
from memkernel.code.loops.expressions import (
    always_runs,
    holds_floats,
    hot_loops,
    is_hot,
    is_invariant,
    type_of,
)
from memkernel.code.loops.program import MATHS, Loop, Program, callee
from memkernel.code.syntax import Edit, bare, contains, find, grouped, part, replace

_ONE = {"float": "1.0f", "double": "1.0"}


def hoist(program: Program) -> Iterator[Edit]:
    """Compute calls and divisions that do not change in a loop before it."""
    for loop in _plain_loops(program):
        lifted: dict[str, str] = {}
        for node in _largest_invariants(program, loop):
            if node.text() not in lifted:
                name = lifted[node.text()] = program.fresh("invariant")
                yield _before(loop, f"const {type_of(program, node)} {name} = {node.text()};")
            outer = node.parent() or node
            whole = outer if outer.kind() == "parenthesized_expression" else node
            yield replace(whole, lifted[node.text()])


def _plain_loops(program: Program) -> list[Loop]:
    return [loop for loop in hot_loops(program) if is_plain(program, loop)]


def _before(loop: Loop, statement: str) -> Edit:
    return Edit(loop.start, loop.start, statement + "\n")


def _largest_invariants(program: Program, loop: Loop) -> list[SgNode]:
    found: list[SgNode] = []
    for node in find(loop.body, "call_expression", "binary_expression"):
        if (
            not any(contains(outer, node) for outer in found)
            and (node.find(kind="call_expression") or node.find(pattern="$A / $B"))
            and any(program.variable(name) for name in find(node, "identifier"))
            and type_of(program, node) in _ONE
            and always_runs(node, loop)
            and is_invariant(program, node, loop)
        ):
            found.append(node)
    return found


def reciprocal(program: Program) -> Iterator[Edit]:
    """Multiply by the reciprocal of a divisor that does not change in a loop."""
    for loop in _plain_loops(program):
        factors: dict[str, str] = {}
        for node in find(loop.body, "binary_expression", "assignment_expression"):
            sign, divisor = part(node, "operator"), part(node, "right")
            folded = part(node, "left").kind() == "number_literal"
            if sign.text() in ("/", "/=") and not folded and type_of(program, divisor) in _ONE:
                if divisor.text() not in factors:
                    yield from _invert(program, loop, divisor, factors)
                if factor := factors.get(divisor.text()):
                    yield replace(sign, sign.text().replace("/", "*"))
                    yield replace(divisor, factor)


def _invert(
    program: Program, loop: Loop, divisor: SgNode, factors: dict[str, str]
) -> Iterator[Edit]:
    kind = type_of(program, divisor)
    inverse = f"{_ONE[kind]} / {grouped(divisor)}"
    if divisor.kind() == "number_literal":
        if _is_awkward(divisor.text()):
            factors[divisor.text()] = f"({inverse})"
        return
    if divisor.find(kind="subscript_expression") and not always_runs(divisor, loop):
        return
    named = bare(divisor).field("argument") or bare(divisor)
    label = f"inverse_{named.text()}" if named.kind() == "identifier" else "inverse"
    tiles, rows = tile_of(program, loop), loop.parent
    if is_invariant(program, divisor, loop):
        name = factors[divisor.text()] = program.fresh(label)
        yield _before(loop, f"const {kind} {name} = {inverse};")
    elif (
        tiles
        and tiles.step
        and rows
        and rows.parent is tiles
        and is_plain(program, rows)
        and is_invariant(program, divisor, rows, but=loop)
    ):
        # Interchange has made the divisor an array, with one value for each point of the tile.
        name = program.fresh(label)
        element = factors[divisor.text()] = f"{name}[{loop.counter.name} - {tiles.counter.name}]"
        fill = f"{loop.header} {{\n{element} = {inverse};\n}}"
        yield _before(rows, f"{kind} {name}[{tiles.step.text()}];\n{fill}")


def _is_awkward(literal: str) -> bool:
    """The compiler multiplies by the reciprocal of a power of two without being asked."""
    try:
        return math.frexp(float(literal.rstrip("fFlL")))[0] not in (0, 0.5)
    except ValueError:
        return False


def promote_accumulators(program: Program) -> Iterator[Edit]:
    """Keep `y[i] += ...` in a local while a loop runs, which makes it a reduction."""
    for loop in _plain_loops(program):
        touched = accesses(program, loop)
        for array in dict.fromkeys(access.array for access in touched if access.is_write):
            group = [access.node for access in touched if access.array in (array, None)]
            element, kind = group[0], type_of(program, group[0])
            parts = [part(element, "argument"), *filter(None, [element.field("indices")])]
            if (
                not loop.pragmas
                and kind in _ONE
                and len({node.text() for node in group}) == 1
                and any(always_runs(node, loop) for node in group)
                and all(is_invariant(program, each, loop) for each in parts)
            ):
                name = program.fresh("accumulator")
                yield _before(loop, f"{kind} {name} = {element.text()};")
                yield from (replace(node, name) for node in group)
                yield Edit(loop.span.stop, loop.span.stop, f"\n{element.text()} = {name};")


def single_precision(program: Program) -> Iterator[Edit]:
    """Call `expf` for `exp`, and write `1.0f` for `1.0`, where all the data are floats."""
    for call in find(program.root, "call_expression"):
        name = callee(call)
        if (
            name + "f" in MATHS
            and name not in program.functions
            and holds_floats(program, part(call, "arguments"))
            and is_hot(program, call)
        ):
            yield replace(part(call, "function"), name + "f")
    for statement in find(program.root, "expression_statement", "declaration", "return_statement"):
        if holds_floats(program, statement) and is_hot(program, statement):
            for literal in find(statement, "number_literal"):
                if type_of(program, literal) == "double" and literal.text()[-1] in "0123456789.":
                    yield replace(literal, literal.text() + "f")
