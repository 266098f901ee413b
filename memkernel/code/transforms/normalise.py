"""Bringing a person's loops to the one form that the transforms know, and tidying after them."""

from collections.abc import Iterator

from ast_grep_py import SgNode

from memkernel.code.layout import MASK
from memkernel.code.loops.program import Program, Variable, target, writes
from memkernel.code.syntax import (
    Edit,
    end,
    field_text,
    find,
    names,
    parse,
    part,
    replace,
    start,
)


def add_braces(program: Program) -> Iterator[Edit]:
    """Brace each loop's body, and each loop that is the body of an `if`, `else` or `while`."""
    for loop in find(program.root, "for_statement"):
        outer = loop.parent() or loop
        if outer.kind() in ("if_statement", "else_clause", "while_statement", "do_statement"):
            yield from _braced(program, outer, loop)
        elif part(loop, "body").kind() != "compound_statement":
            yield from _braced(program, loop, part(loop, "body"))


def _braced(program: Program, outer: SgNode, body: SgNode) -> Iterator[Edit]:
    head = body.prev()
    while head and head.kind() == "comment":
        head = head.prev()
    if head and not outer.find(kind="ERROR"):
        opening, inside = (
            program.text[start(outer) : end(head)],
            program.text[end(head) : end(body)],
        )
        yield Edit(start(outer), end(body), f"{opening} {{\n{inside.strip()}\n}}")


def localise(program: Program) -> Iterator[Edit]:
    """Declare `int i; float sum;` where loops first set them, to give iterations their own."""
    pragmas = [n.text() for n in find(program.root, "comment") if n.text().startswith(MASK)]
    pinned = {name for pragma in pragmas for name in names(parse(pragma[len(MASK) + 1 :] + ";"))}
    for declaration in find(program.root, "declaration"):
        scope = declaration.parent() or declaration
        if scope.kind() != "compound_statement" or find(scope, "goto_statement", "case_statement"):
            continue
        declarators = declaration.field_children("declarator")
        moved = []
        for variable in (v for d in declarators if (v := _declared_by(program, d))):
            if variable.name not in pinned and (homes := _homes(program, variable, scope)):
                moved.append(variable.declarator)
                prefix = program.text[start(declaration) : start(declarators[0])]
                star = "*" * (variable.shape == "pointer")
                yield from (Edit(start(home), start(home), prefix + star) for home in homes)
        if moved:
            kept = ", ".join(d.text() for d in declarators if d not in moved)
            first, last = start(declarators[0]), end(declarators[-1])
            yield Edit(first, last, kept) if kept else replace(declaration, "")


def _declared_by(program: Program, declarator: SgNode) -> Variable | None:
    name = declarator.find(kind="identifier")
    variable = program.variable(name) if name else None
    if not variable or variable.is_static or variable.declarator != declarator:
        return None
    simple = variable.is_integer or variable.type in ("float", "double")
    unset = variable.value is None or variable.value.kind() == "number_literal"
    direct = variable.shape in ("scalar", "pointer") and declarator.text().count("*") < 2
    return variable if simple and unset and direct else None


def _homes(program: Program, variable: Variable, scope: SgNode) -> list[SgNode]:
    """Assignments, in loops, that each start a life of the variable and cover all of its uses."""
    homes, covered = [], 0
    if any(write.kind() == "pointer_expression" for write in variable.writes):
        return []
    for use in program.uses(variable, scope):
        if start(use) < covered:
            continue
        write = use.parent() or use
        statement = write.parent() or write
        if field_text(write, "operator") != "=" or program.uses(variable, write) != [use]:
            return []
        block = statement.parent() or statement
        if statement.kind() == "for_statement" and statement.field("initializer") == write:
            block = statement
        elif statement.kind() != "expression_statement" or block.kind() != "compound_statement":
            return []
        if target(write) != use or block == scope:
            return []
        homes.append(use)
        covered = end(block)
    return homes


def drop_unused(program: Program) -> Iterator[Edit]:
    """Remove the values in loops that a transform has left without a reader."""
    for variable in (v for same in program.variables.values() for v in same):
        block = variable.declaration.parent() or program.root
        if (
            variable.value
            and block.kind() == "compound_statement"
            and program.loop_at(block)
            and len(variable.declaration.field_children("declarator")) == 1
            and (variable.is_integer or variable.type in ("float", "double"))
            and not program.uses(variable, block)
            and not writes(variable.value)
            and program.is_pure(variable.value)
        ):
            yield replace(variable.declaration, "")
