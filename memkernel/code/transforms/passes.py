"""Changing how many passes a kernel makes over its data."""

from collections.abc import Iterator
from itertools import combinations, pairwise

from ast_grep_py import SgNode

from memkernel.code.loops.dependence import accesses, is_independent, is_plain, is_strided
from memkernel.code.loops.program import Loop, Program, Variable, target, writes
from memkernel.code.loops.reduction import carried, extremum, takes_ties
from memkernel.code.loops.values import (
    always_runs,
    costly_calls,
    hot_loops,
    is_invariant,
    spelt_out,
    type_of,
)
from memkernel.code.syntax import (
    Edit,
    bare,
    contains,
    edited,
    end,
    field_text,
    find,
    grouped,
    names,
    operands,
    part,
    renamed,
    replace,
    splice,
    start,
)
from memkernel.code.transforms.openmp import is_ours, pragma


def _same_range(program: Program, first: list[Loop], second: list[Loop]) -> bool:
    def ranges(loops: list[Loop]) -> list[object]:
        bounds = [(loop.first, loop.stop, loop.step or loop.first) for loop in loops]
        spelt = [spelt_out(program, node, loops) for nodes in bounds for node in nodes]
        return [spelt, [(loop.inclusive, loop.step is None) for loop in loops]]

    return ranges(first) == ranges(second)


def _changed(program: Program, nodes: list[SgNode], since: int, until: int) -> bool:
    """Whether anything between two places writes a variable or array that these nodes name."""
    read = {name for node in nodes for name in names(node)}
    between = [target(w) for w in writes(program.root) if since <= start(w) < until]
    roots = (node.find(kind="identifier") for node in between)
    return any(root and root.text() in read for root in roots)


def _rewritten(program: Program, loop: Loop, body: str, *others: Loop) -> Edit:
    """A loop with another body, under a pragma that also serves the loops it has taken over."""
    loops = [loop, *others]
    threads = any("parallel" in each.directive for each in loops)
    head = pragma(program, loops, threads, any("simd" in each.directive for each in loops))
    return Edit(loop.start, loop.span.stop, f"{head}\n{loop.header} {body}".strip())


def fuse(program: Program) -> Iterator[Edit]:
    """Join two neighbouring loops over one range, if neither needs the other to have finished."""
    for one, two in pairwise(hot_loops(program)):
        siblings = one.node.parent() == two.node.parent() and _same_range(program, [one], [two])
        if siblings and is_ours(one) and is_ours(two) and (edit := _fused(program, one, two)):
            trial = Program(splice(program.text, [edit]))
            fused = next((loop for loop in trial.loops if loop.span.start >= edit.start), None)
            if fused and is_independent(trial, fused):
                yield edit


def _fused(program: Program, one: Loop, two: Loop) -> Edit | None:
    between = [n for n in one.node.next_all() if end(n) <= two.start and n.kind() != "comment"]
    scalars = {v.name for loop in (one, two) for v in carried(program, loop) if v}
    declared = {v.name for node in between for v in program.declared(node)}
    if (
        any(node.kind() != "declaration" or not program.is_pure(node) for node in between)
        or _changed(program, between, one.start, two.start)
        or scalars & names(one.node) & names(two.node)
        or declared & names(one.node)
    ):
        return None
    local = {v.name for node in find(two.body, "declaration") for v in program.declared(node)}
    texts = {name: program.fresh(name) for name in sorted(local & names(one.node))}
    if two.counter.name != one.counter.name and one.counter.name in names(two.body) - local:
        return None
    second = renamed(two.body, texts | {two.counter.name: one.counter.name})
    whole = _rewritten(program, one, f"{one.body.text()[:-1].rstrip()}\n{second[1:].strip()}", two)
    moved = program.text[one.span.stop : two.start].strip()
    return Edit(one.start, two.span.stop, f"{moved}\n{whole.text}".strip())


def _pairs_of_passes(program: Program) -> Iterator[tuple[list[Loop], list[Loop]]]:
    """Two nests in one block over the same range, each listed from its outermost loop."""
    for one, two in combinations(hot_loops(program), 2):
        first = [loop for loop in reversed(one.outwards()) if loop not in two.outwards()]
        second = [loop for loop in reversed(two.outwards()) if loop not in one.outwards()]
        if (
            first[0].node.parent() == second[0].node.parent()
            and _same_range(program, first, second)
            and is_plain(program, first[0])
            and is_plain(program, second[0])
        ):
            yield first, second


def _inputs(program: Program, node: SgNode, loop: Loop) -> list[SgNode]:
    """The names from outside a loop that an expression in it depends on."""
    found = []
    for name in find(node, "identifier"):
        variable = program.variable(name)
        if not variable or not loop.owns(variable) or variable.declaration.parent() == loop.node:
            found += [] if loop.owns(variable) else [name]
        elif variable.constant and end(variable.constant) < start(name):
            found += _inputs(program, variable.constant, loop)
        elif variable not in [each.counter for each in loop.nest()]:
            found.append(name)
    return found


def reuse(program: Program) -> Iterator[Edit]:
    """Park a costly value in the output during one pass, rather than compute it again later."""
    for first, second in _pairs_of_passes(program):
        one, two = first[-1], second[-1]
        earlier = {
            spelt_out(program, call, first): call for call in costly_calls(program, one.body)
        }
        for call in costly_calls(program, two.body):
            twin = earlier.get(spelt_out(program, call, second))
            if (
                twin
                and always_runs(twin, one)
                and not _changed(
                    program, _inputs(program, call, second[0]), start(one.node), end(call)
                )
                and (slot := _free_slot(program, call, first, second))
            ):
                yield _parked(program, one, twin, slot[0])
                yield replace(call, slot[1])
                return


def _free_slot(
    program: Program, call: SgNode, first: list[Loop], second: list[Loop]
) -> tuple[str, str] | None:
    """An output element that nothing touches until after `call`, as each pass would name it."""
    one, two = first[-1], second[-1]
    counters = {b.counter.name: a.counter.name for a, b in zip(first, second, strict=True)}
    touched = [access for loop in (first[0], second[0]) for access in accesses(program, loop)]
    between = [n for n in first[0].node.next_all() if end(n) <= second[0].span.start]
    for store in (access for access in accesses(program, two) if access.is_write):
        write = store.node.parent() or store.node
        others = [v for n in find(store.node, "identifier") if (v := program.variable(n))]
        outside = [v for v in others if v.name not in counters]
        if (
            [a.node for a in touched if a.array in (store.array, None)] == [store.node]
            and not any(names(node) & names(part(store.node, "argument")) for node in between)
            and all(program.lookup(v.name, start(one.body)) is v for v in outside)
            and field_text(write, "operator") == "="
            and end(write) >= end(call)
            and always_runs(write, two)
            and type_of(program, store.node) == type_of(program, call) != "unknown"
            and all(is_independent(program, loop) for loop in second)
        ):
            return renamed(store.node, counters), store.node.text()
    return None


def _parked(program: Program, loop: Loop, call: SgNode, slot: str) -> Edit:
    statement = next(node for node in operands(loop.body) if contains(node, call))
    for variable in program.declared(statement):
        if variable.constant == call:
            return replace(statement, f"{statement.text()}\n{slot} = {variable.name};")
    name = program.fresh("kept")
    lines = [f"const {type_of(program, call)} {name} = {call.text()};", f"{slot} = {name};"]
    return replace(statement, "\n".join([*lines, edited(statement, [replace(call, name)])]))


def one_pass_variance(program: Program) -> Iterator[Edit]:
    """Get the sum of (x - mean)^2 from sums of x and x^2, gathered in the pass that finds the mean.

    The square of a float is exact in a double, so this loses little unless the mean is over a
    hundred thousand times the spread.
    """
    for first, second in _pairs_of_passes(program):
        sums = _sole_sum(program, first), _sole_sum(program, second)
        if not sums[0] or not sums[1] or not all(map(is_ours, first + second)):
            continue
        (total, value), (squares, square) = sums[0], sums[1]
        factors = [_resolved(program, part(square, side), second[0]) for side in ("left", "right")]
        centred, mean = factors[0], part(factors[0], "right")
        if (
            (field_text(square, "operator"), field_text(centred, "operator")) == ("*", "-")
            and factors[0].text() == factors[1].text()
            and spelt_out(program, part(centred, "left"), second)
            == spelt_out(program, value, first)
            and type_of(program, value) == "float"
            and is_invariant(program, mean, second[0])
            and not _changed(program, _inputs(program, value, first[0]), first[0].start, end(mean))
            and all(loop.first.text() == "0" and not loop.step for loop in first)
        ):
            yield from _moments(program, first, second[0], total, value, squares, grouped(mean))


def _resolved(program: Program, node: SgNode, loop: Loop) -> SgNode:
    variable = program.variable(bare(node))
    known = variable and variable.constant and loop.owns(variable) and variable.constant
    return bare(known or node)


def _sole_sum(program: Program, nest: list[Loop]) -> tuple[Variable, SgNode] | None:
    """The variable and the addend, if all that a nest does is one `sum += addend`."""
    found = [write for write in writes(nest[0].body) if write.kind() == "assignment_expression"]
    variable = program.variable(target(found[0])) if len(found) == 1 else None
    if not variable or list(carried(program, nest[0])) != [variable]:
        return None
    if field_text(found[0], "operator") != "+=" or not always_runs(found[0], nest[-1]):
        return None
    addend = bare(part(found[0], "right"))
    if addend.kind() == "cast_expression":
        addend = bare(part(addend, "value"))
    square = _resolved(program, addend, nest[0])
    return variable, square if field_text(square, "operator") == "*" else addend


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
