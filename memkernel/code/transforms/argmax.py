"""An argmax or argmin along adjacent addresses, in a form that vectorises."""

from collections.abc import Iterator

from ast_grep_py import SgNode

from memkernel.code.loops.dependence import accesses, is_plain, is_strided
from memkernel.code.loops.expressions import hot_loops
from memkernel.code.loops.program import Loop, Program, target, writes
from memkernel.code.loops.reduction import extremum, takes_ties
from memkernel.code.syntax import (
    Edit,
    bare,
    contains,
    edited,
    field_text,
    find,
    grouped,
    names,
    operands,
    part,
    renamed,
    replace,
)


def split_argmax(program: Program) -> Iterator[Edit]:
    """Find the extreme value, and then its first position: two loops that both vectorise."""
    for loop in hot_loops(program):
        guard = operands(loop.body)[-1] if operands(loop.body) else loop.body
        found = writes(loop.body)
        if (
            guard.kind() == "if_statement"
            and not guard.field("alternative")
            and len(found) == len(find(guard, "expression_statement")) == 2
            and all(field_text(w, "operator") == "=" and contains(guard, w) for w in found)
            and len(find(guard, "if_statement", "declaration")) == 1
            and not loop.pragmas
            and not loop.step
            and is_plain(program, loop)
            and not any(is_strided(program, a, loop) for a in accesses(program, loop))
        ):
            keep, mark = sorted(found, key=lambda w: field_text(w, "right") == loop.counter.name)
            if field_text(mark, "right") == loop.counter.name:
                yield from _two_searches(program, loop, guard, keep, field_text(mark, "left"))


def _two_searches(
    program: Program, loop: Loop, guard: SgNode, keep: SgNode, index: str
) -> Iterator[Edit]:
    best, value = program.variable(target(keep)), bare(part(keep, "right"))
    test = bare(part(guard, "condition"))
    kind = best and best.type in ("float", "double") and extremum(program, best.name, value, test)
    if not best or not kind or takes_ties(program, best.name, test) or index in names(test):
        return
    peak, first, counter = program.fresh("peak"), program.fresh("first"), loop.counter
    found = f"{grouped(value)} == {peak}"
    found += f" || {grouped(value)} != {grouped(value)}" if kind.endswith("nan") else ""
    beats = edited(
        test, [replace(n, peak) for n in find(test, value.kind()) if n.text() == value.text()]
    )
    raise_peak = f"{peak} = {renamed(test, {best.name: peak})} ? {value.text()} : {peak};"
    place = program.fresh("place")
    lower_first = f"const {counter.type} {place} = {found} ? {counter.name} : {loop.limit};\n"
    lower_first += f"{first} = {place} < {first} ? {place} : {first};"
    lines = [
        f"{best.type} {peak} = {best.name};",
        f"{loop.header} {edited(loop.body, [replace(guard, raise_peak)])}",
        f"if ({beats}) {{",
        f"{counter.type} {first} = {loop.limit};",
        f"{loop.header} {edited(loop.body, [replace(guard, lower_first)])}",
        f"{best.name} = {peak};",
        f"{index} = {first};",
        "}",
    ]
    yield Edit(loop.start, loop.span.stop, "\n".join(lines))
