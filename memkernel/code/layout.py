"""Putting new statements into C so that they look as if they had always been there."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from memkernel.code.syntax import Edit, leaves, parse, splice

# The parser misplaces a pragma between a loop and a body without braces. It never misplaces a
# comment, so loops are analysed and transformed with their pragmas in this disguise.
MASK = "//\N{PILCROW SIGN}"


def mask_pragmas(text: str) -> str:
    lines = text.split("\n")
    return "\n".join(
        line.replace("#", MASK + "#", 1) if line.lstrip().startswith("#pragma") else line
        for line in lines
    )


def unmask_pragmas(text: str) -> str:
    return text.replace(MASK, "")


def splice_tidily(text: str, edits: Iterable[Edit]) -> str:
    """Apply edits, indenting the new lines to suit their place and dropping emptied ones."""
    unit = _indent_unit(text)
    return splice(text, [_placed(text, edit, unit) for edit in edits])


def _margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indent_unit(text: str) -> str:
    lines = [line for line in text.split("\n") if line.strip()]
    for line, following in pairwise(lines):
        outer, inner = _margin(line), _margin(following)
        if line.rstrip().endswith("{") and len(inner) > len(outer):
            return inner[len(outer) :]
    return "    "


def _placed(text: str, edit: Edit, unit: str) -> Edit:
    before = text[text.rfind("\n", 0, edit.start) + 1 : edit.start]
    after = text[edit.end : stop if (stop := text.find("\n", edit.end)) >= 0 else None]
    if not edit.text and not (before + after).strip():
        return Edit(edit.start - len(before), edit.end + len(after) + 1, "")
    if "\n" not in edit.text:
        return edit
    margin = _margin(before)
    if edit.text.startswith("\n"):
        return edit._replace(text=_indented(edit.text, margin, unit))
    if not before.strip():
        return edit._replace(text=_indented(edit.text, margin, unit)[len(margin) :])
    blanks = len(before) - len(before.rstrip())
    return Edit(edit.start - blanks, edit.end, "\n" + _indented(edit.text, margin + unit, unit))


def _indented(code: str, margin: str, unit: str) -> str:
    words = defaultdict(list)
    for leaf in leaves(parse(mask_pragmas(code))):
        if leaf.text():
            words[leaf.range().start.line].append(leaf.text())
    lines, depth, last = [], 0, ";"
    for number, line in enumerate(code.split("\n")):
        first = words[number][0] if words[number] else "{"
        continues = last not in ("{", "}", ";") and first not in ("{", "}")
        level = depth - (first == "}") + continues
        lines.append(margin + unit * level + line.strip() if line.strip() else "")
        depth += words[number].count("{") - words[number].count("}")
        last = words[number][-1] if words[number] else last
    # An insertion ends where the displaced statement starts.
    return "\n".join(lines) + (margin if code.endswith("\n") else "")
