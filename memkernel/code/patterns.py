"""Syntax patterns with holes: find them in a program, and fill a template from each match."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from ast_grep_py import Config, SgNode

from memkernel.code.loops.program import Program
from memkernel.code.loops.values import is_hot, type_of
from memkernel.code.syntax import Edit, edited, end, parse, replace, start

_HOLE = re.compile(r"\$\{(\w+)\}|\$(?:\$\$)?([A-Z_][A-Z0-9_]*)")
_LOOSE = ("binary_expression", "conditional_expression", "assignment_expression")
_TIGHT = ("binary_expression", "unary_expression", "cast_expression", "pointer_expression")
CONDITIONS: dict[str, Callable[[Program, SgNode], bool]] = {
    "hot": is_hot,
    "float": lambda program, node: type_of(program, node) == "float",
    "undefined": lambda program, node: node.text() not in program.functions,
}


def matches(
    program: Program, rule: str | dict[str, Any], where: Mapping[str, Sequence[str]]
) -> list[SgNode]:
    """Raises ValueError if the rule is not one that ast-grep can read."""
    config = cast(Config, {"rule": {"pattern": rule} if isinstance(rule, str) else rule})
    try:
        found = program.root.find_all(config)
    except Exception as error:  # The binding raises nothing more specific.
        raise ValueError(f"not an ast-grep rule: {error}") from error
    return [
        match
        for match in found
        if all(
            (node := match.get_match(hole)) and CONDITIONS[condition](program, node)
            for hole, conditions in where.items()
            for condition in conditions
        )
    ]


def replacements(found: list[SgNode], template: str) -> Iterator[Edit]:
    """Inner matches come first, so that a hole holds what has been made of them."""
    edits: list[Edit] = []
    for match in reversed(found):
        text = fill(template, match, edits)
        value = parse(f"return {text};").find(kind="return_statement")
        loose = value and value.children()[1].kind() in _LOOSE
        tight = (match.parent() or match).kind() in _TIGHT
        edits.append(replace(match, f"({text})" if loose and tight else text))
    yield from edits


def fill(template: str, match: SgNode, edits: Sequence[Edit] = ()) -> str:
    def text_of(node: SgNode) -> str:
        inner = [e for e in edits if start(node) <= e.start and e.end <= end(node)]
        return edited(node, inner)

    def hole(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if node := match.get_match(name):
            before, after = template[: found.start()].rstrip(), template[found.end() :].lstrip()
            alone = before[-1:] in "(,[" and after[:1] in "),];"
            return f"({text_of(node)})" if node.kind() in _LOOSE and not alone else text_of(node)
        nodes = match.get_multiple_matches(name)
        if not nodes:
            return ""
        at = start(match)
        inner = [e for e in edits if start(nodes[0]) <= e.start and e.end <= end(nodes[-1])]
        whole = edited(match, inner)
        return whole[start(nodes[0]) - at : len(whole) - (end(match) - end(nodes[-1]))]

    return _HOLE.sub(hole, template)
