"""Changing how many passes a kernel makes over its data."""

from collections.abc import Iterator
from itertools import combinations, pairwise

from ast_grep_py import SgNode

from memkernel.code.loops.dependence import accesses, is_independent, is_plain
from memkernel.code.loops.expressions import (
    always_runs,
    costly_calls,
    hot_loops,
    spelt_out,
    type_of,
)
from memkernel.code.loops.program import Loop, Program, target, writes
from memkernel.code.loops.reduction import carried
from memkernel.code.syntax import (
    Edit,
    contains,
    edited,
    end,
    field_text,
    find,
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


def is_changed(program: Program, nodes: list[SgNode], since: int, until: int) -> bool:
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
        or is_changed(program, between, one.start, two.start)
        or scalars & names(one.node) & names(two.node)
        or declared & names(one.node)
        or one.skips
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


def pairs_of_passes(program: Program) -> Iterator[tuple[list[Loop], list[Loop]]]:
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


def inputs_of(program: Program, node: SgNode, loop: Loop) -> list[SgNode]:
    """The names from outside a loop that an expression in it depends on."""
    found = []
    for name in find(node, "identifier"):
        variable = program.variable(name)
        if not variable or not loop.owns(variable) or variable.declaration.parent() == loop.node:
            found += [] if loop.owns(variable) else [name]
        elif variable.constant and end(variable.constant) < start(name):
            found += inputs_of(program, variable.constant, loop)
        elif variable not in [each.counter for each in loop.nest()]:
            found.append(name)
    return found


def reuse(program: Program) -> Iterator[Edit]:
    """Park a costly value in the output during one pass, rather than compute it again later."""
    for first, second in pairs_of_passes(program):
        one, two = first[-1], second[-1]
        earlier = {
            spelt_out(program, call, first): call for call in costly_calls(program, one.body)
        }
        for call in costly_calls(program, two.body):
            twin = earlier.get(spelt_out(program, call, second))
            if (
                twin
                and always_runs(twin, one)
                and not is_changed(
                    program, inputs_of(program, call, second[0]), start(one.node), end(call)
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
