"""Lays attempts out as a tree: one to a row, in their order, with a lane for each branch."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from memkernel.records import Attempt


class Node(NamedTuple):
    attempt: Attempt
    number: int
    parent: "Node | None"  # None also where the parent is on another page.
    lane: int
    through: tuple[int, ...]  # The lanes of other branches, which pass this row.
    continues: bool  # Whether it has a child below.


def lay_out(attempts: Sequence[Attempt], first: int) -> list[Node]:
    """A parent holds its lane until its last child, which takes it over."""
    last_child = {attempt.parent: attempt.id for attempt in attempts}
    nodes: dict[str | None, Node] = {}
    held: set[int] = set()
    for number, attempt in enumerate(attempts, first):
        parent = nodes.get(attempt.parent)
        if parent and last_child[attempt.parent] == attempt.id:
            held.remove(lane := parent.lane)
        else:
            lane = next(n for n in count(parent.lane if parent else 0) if n not in held)
        continues = attempt.id in last_child
        nodes[attempt.id] = Node(attempt, number, parent, lane, tuple(sorted(held)), continues)
        held |= {lane} if continues else set()
    return list(nodes.values())
