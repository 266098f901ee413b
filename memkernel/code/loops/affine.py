"""Indexes and bounds as polynomials, so that sizes known only at run time can be compared."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

from ast_grep_py import SgNode

from memkernel.code.loops.program import Loop, Program
from memkernel.code.syntax import bare, field_text, integer, operands, part

Term = tuple[str, ...]
_MAX_TERMS = 64


@dataclass(frozen=True)
class Polynomial:
    """Coefficients by product of symbols. A symbol is a name, or an expression left unread."""

    terms: dict[Term, int]

    @classmethod
    def of(cls, value: int | str) -> Self:
        return cls({(value,): 1} if isinstance(value, str) else {(): value} if value else {})

    def __add__(self, other: Self) -> Self:
        total = Counter(self.terms)
        total.update(other.terms)
        return type(self)({term: n for term, n in total.items() if n})

    def __sub__(self, other: Self) -> Self:
        return self + other * self.of(-1)

    def __mul__(self, other: Self) -> Self:
        total: Counter[Term] = Counter()
        for left, m in self.terms.items():
            total.update({tuple(sorted(left + right)): m * n for right, n in other.terms.items()})
        return type(self)({term: n for term, n in total.items() if n})

    @property
    def symbols(self) -> set[str]:
        return {symbol for term in self.terms for symbol in term}

    @property
    def number(self) -> int | None:
        return None if self.symbols else self.terms.get((), 0)

    def at_least(self, other: Self) -> bool:
        """Whether it is surely no smaller, given that symbols are sizes and so not negative."""
        return all(n > 0 for n in (self - other).terms.values())

    def coefficient(self, symbol: str) -> Self:
        found = {term: n for term, n in self.terms.items() if symbol in term}
        return type(self)({_without(term, symbol): n for term, n in found.items()})

    def substitute(self, symbol: str, value: Self) -> Self:
        return self + self.coefficient(symbol) * (value - self.of(symbol))

    def divides(self, other: Self) -> bool:
        if len(self.terms) != 1:
            return self == other
        ((term, n),) = self.terms.items()
        return all(m % n == 0 and Counter(term) <= Counter(t) for t, m in other.terms.items())


ZERO, ONE = Polynomial.of(0), Polynomial.of(1)


def _without(term: Term, symbol: str) -> Term:
    at = term.index(symbol)
    return term[:at] + term[at + 1 :]


def polynomial(program: Program, node: SgNode) -> Polynomial:
    """An index or an address, seen through variables such as `row = x + i * n`."""
    return _read(program, bare(node)) or Polynomial.of(bare(node).text())


def _read(program: Program, node: SgNode) -> Polynomial | None:
    kind = node.kind()
    if kind in ("number_literal", "identifier"):
        variable = program.variable(node)
        if variable and variable.constant and (variable.is_integer or variable.shape == "pointer"):
            circular = program.uses(variable, variable.constant)
            return None if circular else _read(program, bare(variable.constant))
        number = program.defines.get(node.text(), integer(node.text()))
        if number is None and variable and variable.shape != "scalar":
            return Polynomial.of(node.text())
        return None if number is None else Polynomial.of(number)
    if kind == "cast_expression" and "*" not in field_text(node, "type"):
        return polynomial(program, part(node, "value"))
    if kind == "pointer_expression" and node.text().startswith("&"):
        element = bare(part(node, "argument"))
        if element.kind() == "subscript_expression":
            array = polynomial(program, part(element, "argument"))
            return array + polynomial(program, index_of(element))
    return _arithmetic(program, node) if kind == "binary_expression" else None


def _arithmetic(program: Program, node: SgNode) -> Polynomial | None:
    left, right = (polynomial(program, part(node, side)) for side in ("left", "right"))
    match field_text(node, "operator"):
        case "+":
            return left + right
        case "-":
            return left - right
        case "*" if len(left.terms) * len(right.terms) <= _MAX_TERMS:
            return left * right
        case "/" if left.number and right.number and min(left.number, right.number) > 0:
            return Polynomial.of(left.number // right.number)
    return None


def index_of(subscript: SgNode) -> SgNode:
    indices = part(subscript, "indices")
    return next(iter(operands(indices)), indices)


def step(program: Program, loop: Loop) -> Polynomial:
    return polynomial(program, loop.step) if loop.step else ONE


def limit(program: Program, loop: Loop) -> Polynomial:
    return polynomial(program, loop.stop) + (ONE if loop.inclusive else ZERO)


def tile_of(program: Program, loop: Loop) -> Loop | None:
    """The loop over tiles, if this one covers a tile: from `i0` to the lesser of `i0 + T` and n."""
    tiles = next((o for o in loop.outwards()[1:] if o.counter.name == loop.first.text()), None)
    if tiles is None or tiles.step is None or loop.inclusive:
        return None
    full = Polynomial.of(tiles.counter.name) + step(program, tiles)
    variable = program.variable(loop.stop)
    stop = bare(variable.constant if variable and variable.constant else loop.stop)
    if stop.kind() == "conditional_expression":
        choices = [part(stop, "consequence"), part(stop, "alternative")]
    elif stop.kind() == "call_expression" and "min" in field_text(stop, "function").lower():
        choices = operands(part(stop, "arguments"))
    else:
        choices = [stop]
    ends = [polynomial(program, choice) for choice in choices]
    known = (full, limit(program, tiles))
    return tiles if full in ends and all(end in known for end in ends) else None


def trips(program: Program, loop: Loop) -> int | None:
    """How many times a loop runs at most, if its bounds are constants."""
    if tiles := tile_of(program, loop):
        extent, whole = step(program, tiles).number, _extent(program, tiles)
        extent = min(extent, whole) if extent and whole else extent
    else:
        extent = _extent(program, loop)
    stride = step(program, loop).number
    return -(-extent // stride) if extent is not None and stride else None


def _extent(program: Program, loop: Loop) -> int | None:
    return (limit(program, loop) - polynomial(program, loop.first)).number


def work(program: Program, loop: Loop) -> float:
    """Innermost iterations in one run of a loop. A bound known only at run time may be huge."""
    count = trips(program, loop)
    inner = sum(work(program, child) for child in loop.inner)
    return (float("inf") if count is None else max(count, 1)) * max(inner, 1)


def matters(program: Program, loop: Loop) -> bool:
    """Whether a loop does enough of the work for a change in it to be measurable."""
    share = work(program, loop)
    for outer in loop.outwards()[1:]:
        count = trips(program, outer)
        share *= float("inf") if count is None else max(count, 1)
    known = [w for top in program.loops if not top.parent and (w := work(program, top)) < 1e300]
    return share * 32 >= sum(known)
