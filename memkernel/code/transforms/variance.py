"""The mean and the variance from one pass over the data."""

from collections.abc import Iterator

from ast_grep_py import SgNode

from memkernel.code.loops.expressions import always_runs, is_invariant, spelt_out, type_of
from memkernel.code.loops.program import Loop, Program, Variable, target, writes
from memkernel.code.loops.reduction import carried
from memkernel.code.syntax import (
    Edit,
    bare,
    contains,
    end,
    field_text,
    grouped,
    operands,
    part,
    replace,
    splice,
)
from memkernel.code.transforms.openmp import is_ours
from memkernel.code.transforms.passes import inputs_of, is_changed, pairs_of_passes


def one_pass_variance(program: Program) -> Iterator[Edit]:
    """Get the sum of (x - mean)^2 from sums of x and x^2, gathered in the pass that finds the mean.

    The square of a float is exact in a double, so this loses little unless the mean is over a
    hundred thousand times the spread.
    """
    for first, second in pairs_of_passes(program):
        sums = _sole_sum(program, first), _sole_sum(program, second)
        if not sums[0] or not sums[1] or not all(map(is_ours, first + second)):
            continue
        (total, value), (squares, addend) = sums[0], sums[1]
        square = _resolved(program, addend, second[0])
        factors = [_resolved(program, part(square, side), second[0]) for side in ("left", "right")]
        centred, mean = factors[0], part(factors[0], "right")
        if (
            (field_text(square, "operator"), field_text(centred, "operator")) == ("*", "-")
            and factors[0].text() == factors[1].text()
            and spelt_out(program, part(centred, "left"), second)
            == spelt_out(program, value, first)
            and type_of(program, value) == "float"
            and is_invariant(program, mean, second[0])
            and not is_changed(
                program, inputs_of(program, value, first[0]), first[0].start, end(mean)
            )
            and all(loop.first.text() == "0" and not loop.step for loop in first)
            and all(f"(+:{total.name})" in loop.directive for loop in first if loop.pragmas)
        ):
            yield from _moments(program, first, second[0], total, value, squares, grouped(mean))


def _resolved(program: Program, node: SgNode, loop: Loop) -> SgNode:
    variable = program.variable(bare(node))
    known = variable and variable.constant and loop.owns(variable) and variable.constant
    return bare(known or node)


def _sole_sum(program: Program, nest: list[Loop]) -> tuple[Variable, SgNode] | None:
    """The variable and the addend, if all that a nest does is one `sum += addend`."""
    found = [w for w in writes(nest[0].body) if all(w not in o.counter.writes for o in nest)]
    variable = program.variable(target(found[0])) if len(found) == 1 else None
    if not variable or list(carried(program, nest[0])) != [variable]:
        return None
    if field_text(found[0], "operator") != "+=" or not always_runs(found[0], nest[-1]):
        return None
    addend = bare(part(found[0], "right"))
    if addend.kind() == "cast_expression":
        addend = bare(part(addend, "value"))
    return variable, addend


def _moments(
    program: Program,
    first: list[Loop],
    second: Loop,
    total: Variable,
    value: SgNode,
    squares: Variable,
    mean: str,
) -> Iterator[Edit]:
    one, two, spread = (program.fresh(name) for name in ("moment1", "moment2", "spread"))
    statement = next(n for n in operands(first[-1].body) if contains(n, value))
    added = f"{one} += {value.text()};\n{two} += (double){grouped(value)} * {grouped(value)};"
    edits = [replace(statement, added)]
    for loop in first:
        for comment in loop.pragmas:
            text = comment.text().replace(f"(+:{total.name})", f"(+:{one}) reduction(+:{two})")
            edits.append(replace(comment, text))
    top = first[0]
    shifted = [Edit(e.start - top.start, e.end - top.start, e.text) for e in edits]
    nest = splice(program.text[top.start : top.span.stop], shifted)
    lines = [f"double {one} = 0.0, {two} = 0.0;", nest, f"{total.name} += {one};"]
    yield Edit(top.start, top.span.stop, "\n".join(lines))
    count = " * ".join(
        f"({loop.limit})" if loop.inclusive else grouped(loop.stop) for loop in first
    )
    lines = [
        f"const double {spread} = {two} - {mean} * (2.0 * {one} - (double){mean} * {count});",
        f"{squares.name} += {spread} < 0.0 ? 0.0 : {spread};",
    ]
    yield Edit(second.start, second.span.stop, "\n".join(lines))
