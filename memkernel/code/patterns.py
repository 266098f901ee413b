"""Syntax patterns with holes: find them in a program, and fill a template from each match."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from ast_grep_py import Config, SgNode

from memkernel.code.layout import MASK
from memkernel.code.loops.expressions import is_hot, type_of
from memkernel.code.loops.program import Program
from memkernel.code.syntax import (
    Edit,
    Grammar,
    edited,
    end,
    find,
    in_python,
    operands,
    parse,
    replace,
    splice,
    start,
)

_HOLE = re.compile(r"\$\{(\w+)\}|\$(?:\$\$)?([A-Z_][A-Z0-9_]*)")
_LOOSE = {"binary_expression", "conditional_expression", "assignment_expression"}
_LOOSE |= {"binary_operator", "comparison_operator", "boolean_operator"}
_TIGHT = {"binary_expression", "unary_expression", "cast_expression", "pointer_expression"}
_TIGHT |= {"binary_operator", "unary_operator", "attribute", "subscript"}
_CONDITIONS: dict[str, Callable[[Program, SgNode], bool]] = {
    "log2e": lambda _, node: bool(re.search(r"(?i)log2_?e|^1\.44269", node.text())),
    "hot": is_hot,
    "float": lambda program, node: type_of(program, node) == "float",
    "undefined": lambda program, node: node.text() not in program.functions,
}


def number(text: str) -> float | None:
    """The value of a decimal literal."""
    found = re.fullmatch(r"(-?[\d.]+(e[-+]?\d+)?)[ful]*", text, re.IGNORECASE)
    return float(found[1]) if found and found[1].count(".") < 2 and text != "." else None


def condition(name: str) -> Callable[[Program, SgNode], bool]:
    if name.startswith("=") and (value := number(name[1:])) is not None:
        return lambda _, node: number(node.text()) == value
    if name not in _CONDITIONS:
        raise ValueError(f"no condition is named {name}")
    return _CONDITIONS[name]


def matches(
    root: SgNode, program: Program, rule: str | dict[str, Any], where: Mapping[str, Sequence[str]]
) -> list[SgNode]:
    """Raises ValueError if the rule is not one that ast-grep can read."""
    if isinstance(rule, dict) and "pragma" in rule:
        rule = {"kind": "comment", "regex": rf"^{MASK}#pragma\s+({rule['pragma']})"}
    if isinstance(rule, str):
        spellings = [rule] if in_python(root) else _spellings(rule)
        rule = {"any": [{"pattern": each} for each in spellings]}
    config = cast(Config, {"rule": rule})
    try:
        found = root.find_all(config)
    except Exception as error:  # The binding raises nothing more specific.
        raise ValueError(f"not an ast-grep rule: {error}") from error
    return [
        match
        for match in found
        if all(
            (node := match.get_match(hole)) and condition(name)(program, node)
            for hole, conditions in where.items()
            for name in conditions
        )
    ]


def _spellings(pattern: str) -> list[str]:
    """A loop or a branch with and without braces, and with `i++` or `++i`."""
    if not re.match(r"(for|while|if)\b", pattern):
        return [pattern]
    bare = re.sub(r"\{\s*([^;{}]*;)\s*\}", r"\1", pattern)
    bodies = filter(_is_body, find(parse(bare), "expression_statement"))
    braced = splice(bare, [replace(body, f"{{ {body.text()} }}") for body in bodies])
    step = re.compile(r"(?<=;)\s*(?:(\$\w+)\+\+|\+\+(\$\w+))\s*\)")
    forms = (step.sub(form, x) for x in (bare, braced) for form in (r" \1\2++)", r" ++\1\2)"))
    return list(dict.fromkeys([pattern, *forms]))


def _is_body(node: SgNode) -> bool:
    """Whether a statement is all that a loop or a branch governs, with no braces."""
    outer = node.parent() or node
    return outer.kind() == "else_clause" or node in map(outer.field, ("body", "consequence"))


def replacements(found: list[SgNode], template: str) -> Iterator[Edit]:
    """Inner matches come first, so that a hole holds what has been made of them."""
    edits: list[Edit] = []
    for match in reversed(found):
        first = len(edits)
        while first and edits[first - 1].start < end(match):  # Earlier edits lie further down.
            first -= 1
        text = fill(template, match, edits[first:])
        if not text and (comma := match.prev()) and comma.text() == ",":
            edits.append(Edit(start(comma), end(match), ""))
            continue
        grammar: Grammar = "python" if in_python(match) else "cpp"
        if grammar == "cpp" and _is_body(match) and len(operands(parse(text))) > 1:
            text = f"{{ {text} }}"
        value = parse(f"return {text};", grammar).find(kind="return_statement") if text else None
        loose = value and any(node.kind() in _LOOSE for node in value.children())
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
