"""What an expression in a loop is: its type, whether it changes, whether it is worth the effort."""

from ast_grep_py import SgNode

from memkernel.code.loops.affine import matters
from memkernel.code.loops.dependence import accesses
from memkernel.code.loops.program import TRANSCENDENTAL, Loop, Program, callee, writes
from memkernel.code.syntax import (
    bare,
    contains,
    edited,
    field_text,
    find,
    integer,
    leaves,
    operands,
    part,
    replace,
    start,
)

LOOPS = ("for_statement", "for_range_loop", "while_statement", "do_statement")
_RANKS = ("integer", "float", "double", "unknown")


def type_of(program: Program, node: SgNode) -> str:
    """`integer`, `float`, `double` or `unknown`, by C's usual promotions."""
    match node.kind():
        case "number_literal":
            whole = integer(node.text()) is not None
            return "integer" if whole else "float" if node.text()[-1] in "fF" else "double"
        case "identifier":
            variable = program.variable(node)
            if variable is None:
                return "unknown" if program.defines.get(node.text()) is None else "integer"
            return "integer" if variable.is_integer else _floating(variable.type)
        case "subscript_expression":
            return type_of(program, part(node, "argument"))
        case "cast_expression":
            return _floating(field_text(node, "type"))
        case "call_expression":
            if function := program.functions.get(callee(node)):
                return _floating(field_text(function, "type"))
            if field_text(node, "function").startswith("std::"):
                return type_of(program, part(node, "arguments"))
            return "float" if callee(node).endswith("f") and callee(node) != "erf" else "double"
    return max((type_of(program, n) for n in operands(node)), key=_RANKS.index, default="unknown")


def _floating(name: str) -> str:
    return name if name in ("float", "double") else "unknown"


def holds_floats(program: Program, node: SgNode) -> bool:
    """Whether the variables of an expression are floats and integers, whatever its literals."""
    variables = [v for name in find(node, "identifier") if (v := program.variable(name))]
    return {v.type for v in variables if not v.is_integer} == {"float"}


def is_invariant(program: Program, node: SgNode, loop: Loop, but: Loop | None = None) -> bool:
    """Whether an expression keeps its value through a plain loop, the counter of `but` aside."""
    if writes(node) or not program.is_pure(node):
        return False
    written = {access.array for access in accesses(program, loop) if access.is_write}
    read = [a for a in accesses(program, loop) if contains(node, a.node)]
    variables = [program.variable(name) for name in find(node, "identifier")]
    return not any(access.array in written for access in read) and not any(
        v.at in loop.span or any(start(write) in loop.span for write in v.writes)
        for v in variables
        if v and not (but and v is but.counter)
    )


def always_runs(node: SgNode, loop: Loop) -> bool:
    """Whether a node is evaluated in every iteration of the loop that holds it."""
    for outer in node.ancestors():
        if outer == loop.node:
            return contains(loop.body, node) and not loop.skips
        lazy = field_text(outer, "operator") in ("&&", "||")
        if lazy or outer.kind() in ("if_statement", "conditional_expression", "switch_statement"):
            return False
    return False


def hot_loops(program: Program) -> list[Loop]:
    """The innermost loops that do a fair share of the work."""
    return [loop for loop in program.loops if loop.is_innermost and matters(program, loop)]


def is_hot(program: Program, node: SgNode) -> bool:
    """Whether a node is in a hot loop, or in a small function that one may call."""
    around = node.ancestors()
    holder = next((n for n in around if n.kind() in (*LOOPS, "function_definition")), None)
    if holder is None or find(part(holder, "body"), *LOOPS):
        return False
    if holder.kind() == "function_definition":
        calls = find(program.root, "call_expression")
        callers = [call for call in calls if program.functions.get(callee(call)) == holder]
        return any(outer.kind() in LOOPS for call in callers for outer in call.ancestors())
    loop = program.loop_at(node)
    return loop is None or matters(program, loop)


def costly_calls(program: Program, node: SgNode) -> list[SgNode]:
    """Calls of exp, log and the like, or of the program's own functions."""
    costly = TRANSCENDENTAL | program.functions.keys()
    return [call for call in find(node, "call_expression") if callee(call) in costly]


def spelt_out(program: Program, node: SgNode, loops: list[Loop]) -> str:
    """An expression without the names that these loops (outermost first) give its parts.

    So two passes that compute the same thing spell it the same way.
    """
    node, counters, edits = bare(node), [loop.counter for loop in loops], []
    for leaf in leaves(node):
        variable = program.variable(leaf)
        if variable in counters:
            edits.append(replace(leaf, f"@{counters.index(variable)}"))
        elif variable and variable.constant and loops and loops[0].owns(variable):
            value = bare(variable.constant)
            if not program.uses(variable, value):
                text = spelt_out(program, value, loops)
                tight = leaf == node or value.kind() in ("identifier", "subscript_expression")
                edits.append(replace(leaf, text if tight else f"({text})"))
    return "".join(edited(node, edits).split())
