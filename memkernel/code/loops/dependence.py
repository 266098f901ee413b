"""Which memory a loop touches, and whether its iterations may run in any order."""

from dataclasses import dataclass
from functools import lru_cache

from ast_grep_py import SgNode

from memkernel.code.loops.affine import (
    ONE,
    ZERO,
    Polynomial,
    index_of,
    limit,
    polynomial,
    step,
    tile_of,
)
from memkernel.code.loops.program import Loop, Program, target, writes
from memkernel.code.loops.reduction import carried
from memkernel.code.syntax import bare, find, names, parse, part, start

_JUMPS = ("break_statement", "return_statement", "goto_statement", "throw_statement")
_OPAQUE = ("gnu_asm_expression", "lambda_expression", "reference_declarator", "preproc_if")


@dataclass(eq=False)
class Access:
    """One element, read or written. The first of its indexes includes the array's address."""

    node: SgNode
    array: str | None
    indexes: list[Polynomial]
    is_write: bool
    loop: Loop


@lru_cache(maxsize=64)
def accesses(program: Program, loop: Loop) -> list[Access]:
    written = {target(write) for write in writes(loop.body)}
    found = []
    for node in find(loop.body, "subscript_expression", "pointer_expression"):
        outer = node.parent() or node
        is_row = outer.kind() == "subscript_expression" and outer.field("argument") == node
        if not is_row and not node.text().startswith("&") and not outer.text().startswith("&"):
            indexes = _indexes(program, node)
            array = _array(program, indexes[0], start(node))
            found.append(
                Access(node, array, indexes, node in written, program.loop_at(node) or loop)
            )
    return found


def _indexes(program: Program, node: SgNode) -> list[Polynomial]:
    array = bare(part(node, "argument"))
    index = polynomial(program, index_of(node)) if node.field("indices") else ZERO
    if array.kind() == "subscript_expression":
        return [*_indexes(program, array), index]
    return [polynomial(program, array) + index]


def _array(program: Program, address: Polynomial, at: int) -> str | None:
    """The one symbol of an address that is not an integer."""
    alone = [term[0] for term, n in address.terms.items() if len(term) == 1 and n == 1]
    variables = {name: program.lookup(name, at) for name in alone}
    known = [name for name, v in variables.items() if v and not v.is_integer]
    found = known or [name for name, v in variables.items() if v is None]
    return found[0] if len(found) == 1 else None


def is_scratch(program: Program, access: Access, loop: Loop) -> bool:
    """Whether the array is declared inside the loop."""
    variable = program.lookup(access.array or "", start(access.node))
    return variable is not None and variable.shape == "array" and loop.owns(variable)


def stride(program: Program, access: Access, loop: Loop) -> Polynomial | None:
    """How far an access moves with a loop's counter; None if not by a fixed distance."""
    name, inner = loop.counter.name, _between(access, loop)
    counters = {name, *(each.counter.name for each in inner)}
    *rows, last = access.indexes
    symbols = {symbol for index in access.indexes for symbol in index.symbols} - counters
    if any(name in row.symbols for row in rows):
        return Polynomial.of("the length of a row")
    return None if _vary(program, symbols, access, loop) else last.coefficient(name)


def is_strided(program: Program, access: Access, loop: Loop) -> bool:
    distance = stride(program, access, loop)
    return distance is not None and distance not in (ZERO, ONE)


def _between(access: Access, loop: Loop) -> list[Loop]:
    """The loops inside `loop` that hold an access, innermost first."""
    chain = access.loop.outwards()
    return chain[: chain.index(loop)]


def _vary(program: Program, symbols: set[str], access: Access, loop: Loop) -> bool:
    """Whether any symbol may differ from one iteration to the next."""
    for name in {n for s in symbols for n in ({s} if s.isidentifier() else names(parse(s + ";")))}:
        variable = program.lookup(name, start(access.node))
        if variable and variable.shape != "array" and variable.at in loop.span:
            return True
        if variable and any(start(write) in loop.span for write in variable.writes):
            return True
    return False


def is_plain(program: Program, loop: Loop) -> bool:
    """Whether all that a loop does is in sight: no jumps, unknown calls or writes to fields."""
    kinds = ("identifier", "subscript_expression", "pointer_expression")
    addresses = [n for n in find(loop.body, "pointer_expression") if n.text().startswith("&")]
    return (
        loop.body.kind() == "compound_statement"
        and not find(loop.body, *_JUMPS, *_OPAQUE, "preproc_ifdef")
        and program.is_pure(loop.body)
        and all(target(write).kind() in kinds for write in writes(loop.body))
        and all(target(address).kind() == "subscript_expression" for address in addresses)
    )


def is_independent(program: Program, loop: Loop) -> bool:
    """Whether iterations share nothing that is written, reductions apart.

    It says yes only with a proof, because a test can miss a race. It takes on trust that arrays
    with different names do not partly overlap, and that a stride given at run time is positive.
    """
    if not is_plain(program, loop) or not all(carried(program, loop).values()):
        return False
    shared = [a for a in accesses(program, loop) if not is_scratch(program, a, loop)]
    for array in {access.array for access in shared if access.is_write}:
        if array is None or array in names(loop.stop):
            return False
        group = [a for a in shared if array in a.indexes[0].symbols]
        axes = range(min(len(access.indexes) for access in group))
        if not any(_separates(program, loop, group, axis) for axis in axes):
            return False
    return True


def _separates(program: Program, loop: Loop, group: list[Access], axis: int) -> bool:
    """Whether each iteration keeps to a window of this index, and no two windows overlap."""
    name = loop.counter.name
    reaches = [_reach(program, loop, access, axis) for access in group]
    windows = [reach for reach in reaches if reach]
    if len(windows) < len(reaches):
        return False
    pitch, counters = windows[0].low.coefficient(name), {o.counter.name for o in loop.outwards()}
    width = pitch * (ONE if windows[0].tiled else step(program, loop))
    if width == ZERO or not width.at_least(ZERO) or pitch.symbols & counters:
        return False
    # Terms that leap over the loop's whole range, as rows do over columns, cannot collide.
    leaps = [leap for window in windows for leap in window.leaps]
    return (not leaps or any(all(m.divides(leap) for leap in leaps) for m in leaps)) and all(
        a.tiled == b.tiled
        and a.high.coefficient(name) == b.low.coefficient(name) == pitch
        and (a.high == b.low or (b.low + width - ONE).at_least(a.high))
        for a in windows
        for b in windows
    )


@dataclass
class _Window:
    low: Polynomial
    high: Polynomial
    leaps: list[Polynomial]
    tiled: bool = False


def _reach(program: Program, loop: Loop, access: Access, axis: int) -> _Window | None:
    """The least and greatest value of an index within one iteration of a loop."""
    index, name = access.indexes[axis], loop.counter.name
    inner = _between(access, loop)
    counters = {name, *(each.counter.name for each in inner)}
    if len(counters) <= len(inner):
        return None  # One counter hides another.
    window = _Window(index, index, [])
    for each in inner:
        counter = each.counter.name
        pitch = window.high.coefficient(counter)
        if pitch == ZERO and counter not in window.low.symbols:
            continue
        if pitch != window.low.coefficient(counter) or pitch.symbols & counters:
            return None
        tiles = tile_of(program, each)
        if tiles and tiles in (loop, *inner):
            low = high = Polynomial.of(tiles.counter.name)
            window.tiled |= tiles is loop
        elif not pitch.at_least(ZERO):
            return None
        elif _leaps(program, loop, window, pitch):
            low = high = ZERO
            window.leaps.append(pitch)
        elif tiles and tiles.counter.name not in window.high.symbols:
            low, high = polynomial(program, tiles.first), limit(program, tiles) - ONE
        else:
            low = polynomial(program, each.first)
            high = low + step(program, tiles) - ONE if tiles else _last(program, each, inner)
        window.low = window.low.substitute(counter, low)
        window.high = window.high.substitute(counter, high)
    symbols = (window.low.symbols | window.high.symbols) - {name}
    return None if _vary(program, symbols, access, loop) else window


def _leaps(program: Program, loop: Loop, window: _Window, distance: Polynomial) -> bool:
    """Whether a distance is at least the width of all the loop's windows together."""
    overhang = ZERO if window.tiled else step(program, loop) - ONE
    whole = window.high.coefficient(loop.counter.name) * (limit(program, loop) + overhang)
    return (
        whole != ZERO
        and distance.at_least(whole)
        and polynomial(program, loop.first).at_least(ZERO)
    )


def _last(program: Program, loop: Loop, inner: list[Loop]) -> Polynomial:
    """The counter's greatest value. A tile's counter stands for the points of its tile too."""
    first, stop, pace = polynomial(program, loop.first), limit(program, loop), step(program, loop)
    has_points = any(tile_of(program, each) is loop for each in inner)
    return stop - (pace if not has_points and pace.divides(stop - first) else ONE)
