"""Syntax trees, for C (which here includes C++ and CUDA) and for Python."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, TypeVar

from ast_grep_py import SgNode, SgRoot

# The C grammar reads `f(x)` in a pattern as a declaration; the C++ grammar reads both languages.
Grammar = Literal["cpp", "python"]
T = TypeVar("T")
_ATOMS = ("string_literal", "raw_string_literal", "char_literal")


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def per_tree(read: Callable[[SgNode], T]) -> Callable[[SgNode], T]:
    """Keeps what was read from the latest few nodes, since many detectors ask the same of each."""
    return lru_cache(maxsize=8)(read)


@lru_cache(maxsize=16)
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
    if len(kinds) == 1:
        return node.find_all(kind=kinds[0])
    return node.find_all(any=[{"kind": kind} for kind in kinds])


@per_tree
def by_kind(root: SgNode) -> Mapping[str, Sequence[SgNode]]:
    """All the named nodes of a tree, from one walk. It pays where many kinds are wanted."""
    found = defaultdict(list)
    for node in root.find_all(pattern="$_"):
        found[node.kind()].append(node)
    return found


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
