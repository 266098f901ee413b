"""Syntax trees, for C (which here includes C++ and CUDA) and for Python."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from ast_grep_py import SgNode, SgRoot

# The C grammar reads `f(x)` in a pattern as a declaration; the C++ grammar reads both languages.
Grammar = Literal["cpp", "python"]
_ATOMS = ("string_literal", "raw_string_literal", "char_literal")


class Edit(NamedTuple):
    start: int
    end: int
    text: str


@lru_cache(maxsize=64)
def parse(text: str, grammar: Grammar = "cpp") -> SgNode:
    """Never raises: what cannot be read becomes an ERROR node."""
    return SgRoot(text.encode(errors="replace").decode(), grammar).root()


def in_python(node: SgNode) -> bool:
    """Not for a text so broken that its root is an ERROR, which both grammars have."""
    return node.get_root().root().kind() == "module"


def start(node: SgNode) -> int:
    return node.range().start.index


def end(node: SgNode) -> int:
    return node.range().end.index


def replace(node: SgNode, text: str) -> Edit:
    return Edit(start(node), end(node), text)


def splice(text: str, edits: Iterable[Edit]) -> str:
    """Apply edits. Of two that overlap, the one that starts first, or is longer, wins."""
    parts, done = [], 0
    for edit in sorted(edits, key=lambda e: (e.start, e.end > e.start, -e.end)):
        if edit.start >= done:
            parts += [text[done : edit.start], edit.text]
            done = edit.end
    return "".join(parts) + text[done:]


def find(node: SgNode, *kinds: str) -> list[SgNode]:
    """Nodes of these kinds, in source order, `node` included."""
    return node.find_all(any=[{"kind": kind} for kind in kinds])


def field_text(node: SgNode, name: str) -> str:
    child = node.field(name)
    return child.text() if child else ""


def leaves(node: SgNode) -> Iterator[SgNode]:
    """The tokens of a C tree, without comments."""
    stack = [node]
    while stack:
        node = stack.pop()
        if node.is_leaf() or node.kind() in _ATOMS:
            if node.kind() != "comment":
                yield node
        else:
            stack += reversed(node.children())


def tokens(text: str) -> list[str]:
    """What is left of C when comments and layout are taken away."""
    found = []
    for leaf in leaves(parse(text)):
        if leaf.kind() == "preproc_arg":
            inner = [word.text().strip() for word in leaves(parse(leaf.text()))]
            directive = leaf.parent() or leaf
            # The kind tells `#define F(x)` from `#define F (x)`, and marks the line's end.
            found += [*inner, directive.kind()]
        else:
            found.append(leaf.text().strip())
    return [token for token in found if token]


def integer(text: str) -> int | None:
    """The value of a decimal or hexadecimal literal, with or without a C suffix."""
    try:
        return int(text.strip().rstrip("uUlL"), 0)
    except ValueError:
        return None


def part(node: SgNode, name: str) -> SgNode:
    """A field that the grammar promises. Broken syntax may lack it, and gets an empty tree."""
    return node.field(name) or parse("")


def operands(node: SgNode) -> list[SgNode]:
    """Named children, without comments."""
    return [child for child in node.named_children() if child.kind() != "comment"]


def bare(node: SgNode) -> SgNode:
    """An expression without the parentheses around it."""
    while node.kind() in ("parenthesized_expression", "condition_clause") and operands(node):
        node = operands(node)[-1]
    return node


def grouped(node: SgNode) -> str:
    """An expression's text, safe to use as an operand."""
    loose = ("binary_expression", "conditional_expression", "assignment_expression")
    return f"({node.text()})" if node.kind() in loose else node.text()


def loop_around(node: SgNode) -> SgNode | None:
    return next((outer for outer in node.ancestors() if outer.kind() == "for_statement"), None)


def names(node: SgNode) -> set[str]:
    return {identifier.text() for identifier in find(node, "identifier")}


def contains(outer: SgNode, inner: SgNode) -> bool:
    return start(outer) <= start(inner) and end(inner) <= end(outer)


def edited(node: SgNode, edits: Iterable[Edit]) -> str:
    """A node's text after edits inside it."""
    at = start(node)
    return splice(node.text(), [Edit(e.start - at, e.end - at, e.text) for e in edits])


def renamed(node: SgNode, texts: dict[str, str]) -> str:
    """A node's text with other text in place of some identifiers."""
    found = find(node, "identifier")
    return edited(node, [replace(n, texts[n.text()]) for n in found if n.text() in texts])
