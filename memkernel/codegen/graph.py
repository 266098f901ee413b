"""The traced graph, validated: untrusted code made it, and parts of it are printed as code."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, StrictBool, StrictInt, TypeAdapter

Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_identifier = TypeAdapter[str](Identifier).validate_python


@dataclass(frozen=True)
class Ref:
    """A tensor of the graph."""

    name: str


@dataclass(frozen=True)
class Symbol:
    """An attribute of `torch`: a dtype, a layout or a memory format."""

    name: str


def _decode(value: Any) -> Any:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_decode(item) for item in value]
        case {"tuple": list(items)}:
            return tuple(_decode(items))
        case {"dict": dict(items)}:
            return {str(key): _decode(item) for key, item in items.items()}
        case {"tensor": name}:
            return Ref(_identifier(name))
        case {"torch": name}:
            return Symbol(_identifier(name))
        case {"float": str(text)}:
            return float(text)
        case {"device": "cpu"}:
            return "cpu"
    raise ValueError("not a value of a graph on the CPU")


Value = Annotated[Any, AfterValidator(_decode)]


class Layout(BaseModel):
    shape: tuple[Annotated[StrictInt, Field(ge=0)], ...]
    dtype: Identifier


class Node(BaseModel):
    op: Identifier
    overload: Identifier
    args: list[Value]
    kwargs: dict[Identifier, Value]
    results: list[Identifier | None]
    sequence: StrictBool

    @property
    def operands(self) -> list[str]:
        return list(tensor_names([self.args, self.kwargs]))


class Graph(BaseModel):
    """What `memkernel.harness.worker.graph.trace` returns."""

    tensors: dict[Identifier, Layout]
    inputs: list[Value]
    state: dict[Identifier, Annotated[str, Field(pattern=r"^[A-Za-z0-9_.]+$")]]
    nodes: list[Node]
    output: Value
    updates: dict[Identifier, Identifier]
    training: list[StrictBool] | None
    obstacle: str | None

    def live_nodes(self) -> list[Node]:
        """The nodes that the output or an update depends on, in order."""
        needed = {*tensor_names(self.output), *self.updates.values()}
        live = []
        for node in reversed(self.nodes):
            if needed.intersection(node.results):
                live.append(node)
                needed.update(node.operands)
        return live[::-1]


def tensor_names(value: Any) -> Iterator[str]:
    """The name of each tensor in a nested value."""
    if isinstance(value, Ref):
        yield value.name
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensor_names(item)


def resolve(value: Any, lookup: Callable[[str], Any]) -> Any:
    """A nested value with each tensor looked up by its name."""
    match value:
        case Ref(name):
            return lookup(name)
        case list() | tuple():
            return type(value)(resolve(item, lookup) for item in value)
        case dict():
            return {key: resolve(item, lookup) for key, item in value.items()}
    return value
