"""Lower a graph to a program of loop nests and library calls, in no particular language."""

from dataclasses import dataclass
from math import prod
from typing import Any

from memkernel.codegen.expr import Buffer, Const, LayoutError, Load, UnsupportedError, digits
from memkernel.codegen.graph import Graph, Node, resolve, tensor_names
from memkernel.codegen.pointwise import POINTWISE
from memkernel.codegen.reductions import MATMULS, REDUCTIONS
from memkernel.codegen.schedule import Nest, Scheduler
from memkernel.codegen.tensor import DTYPES, FLOATS, Tensor, load
from memkernel.codegen.views import FILLS, VIEWS

# Deeper expressions are stored, which bounds both recomputation and recursion.
MAX_DEPTH = 60
# Operands that select, and so do not take the result's dtype.
SELECTORS = {"where": 0, "masked_fill": 1, "nll_loss_forward": 1, "nll_loss2d_forward": 1}


@dataclass(frozen=True)
class Call:
    """An ATen operator that is left to the library."""

    op: str
    overload: str
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[Buffer | None]
    sequence: bool


@dataclass(frozen=True)
class Program:
    """A forward pass. Arguments and the output are nested values whose tensors are buffers."""

    inputs: list[Any]
    state: dict[Buffer, str]
    steps: list[Nest | Call]
    output: Any
    updates: dict[Buffer, Buffer]
    training: list[bool] | None

    @property
    def nests(self) -> list[Nest]:
        return [step for step in self.steps if isinstance(step, Nest)]


def lower(graph: Graph) -> Program:
    """Raises UnsupportedError if the graph cannot stand in for the model."""
    nodes = graph.live_nodes()
    if graph.obstacle:
        raise UnsupportedError(graph.obstacle)
    if any("as_strided" in node.op for node in nodes):
        raise UnsupportedError("as_strided depends on how tensors lie in memory")
    return _Lowering(graph, nodes).program()


class _Lowering:
    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        self.graph, self.nodes = graph, nodes
        self.producers = {name: node for node in nodes for name in node.results if name}
        self.outputs = list(tensor_names(graph.output))
        self.needed = {*self.outputs, *graph.updates, *graph.updates.values()}
        self.needed.update(name for node in nodes for name in node.operands)
        self.buffers: dict[str, Buffer] = {}
        self.lazy: dict[str, Tensor] = {}
        self.steps: list[Nest | Call] = []
        self.scheduler = Scheduler()
        # Plain loops lose to the library's matmul, so they are a start only where it is the task.
        work = [node for node in nodes if node.op not in VIEWS and node.op != "clone"]
        self.operators = POINTWISE | REDUCTIONS | (MATMULS if len(work) == 1 else {})

    def program(self) -> Program:
        graph = self.graph
        inputs = list(tensor_names(graph.inputs))
        for number, name in enumerate(inputs):
            self._declare(name, f"x{number}" if len(inputs) > 1 else "x")
        state = {
            self._declare(name, "self_" + path.replace(".", "_")): path
            for name, path in graph.state.items()
            if name in self.needed
        }
        for node in self.nodes:
            self._lower(node)
        output = resolve(graph.output, self._buffer)
        updates = {self.buffers[old]: self._buffer(new) for old, new in graph.updates.items()}
        arguments = resolve(graph.inputs, self._buffer)
        return Program(arguments, state, self.steps, output, updates, graph.training)

    def _declare(self, name: str, label: str = "") -> Buffer:
        label = label or ("out" if name in self.outputs else "y")
        taken = {buffer.name for buffer in self.buffers.values()}
        labels = [label, *(f"{label}{number + 2}" for number in range(len(taken)))]
        layout = self.graph.tensors[name]
        unused = next(label for label in labels if label not in taken)
        self.buffers[name] = Buffer(unused, layout.shape, layout.dtype)
        return self.buffers[name]

    def _tensor(self, name: str) -> Tensor:
        return load(self.buffers[name]) if name in self.buffers else self.lazy[name]

    def _buffer(self, name: str) -> Buffer:
        """Bring a tensor into memory."""
        if name not in self.buffers:
            node, expr = self.producers[name], self.lazy[name].expr
            if node.op in VIEWS or isinstance(expr, Load | Const):
                self._call(node)  # There is nothing to compute, and a view is free.
            else:
                done = len(self.scheduler.nests)
                self.scheduler.store(self._declare(name), expr)
                self.steps += self.scheduler.nests[done:]
        return self.buffers[name]

    def _call(self, node: Node) -> None:
        args, kwargs = resolve([node.args, node.kwargs], self._buffer)
        missing = self.needed.intersection(node.results) - self.buffers.keys()
        results = [self._declare(n) if n and n in missing else None for n in node.results]
        op = node.op
        if op in ("view", "_unsafe_view") and node.overload == "default":
            op = "reshape"  # The strides may not be the ones that were traced.
        self.steps.append(Call(op, node.overload, args, kwargs, results, node.sequence))

    def _lower(self, node: Node) -> None:
        try:
            try:
                results = self._generate(node)
            except LayoutError:
                for name in node.operands:
                    self._buffer(name)
                results = self._generate(node)
        except UnsupportedError:
            self._call(node)
            return
        self.lazy |= results
        for name, tensor in results.items():
            if tensor.expr.depth > MAX_DEPTH:
                self._buffer(name)

    def _generate(self, node: Node) -> dict[str, Tensor]:
        """The results that are needed, as lazy tensors."""
        wanted = {name: n for n, name in enumerate(node.results) if name and name in self.needed}
        layouts = [self.graph.tensors[name] for name in (*node.operands, *wanted)]
        if any(layout.dtype not in DTYPES or 0 in layout.shape for layout in layouts):
            raise UnsupportedError("an empty tensor, or one of another dtype")
        values = self._evaluate(node)
        values = [values] if isinstance(values, Tensor) else values
        results = {}
        for name, number in wanted.items():
            layout = self.graph.tensors[name]
            if number >= len(values) or prod(values[number].shape) != prod(layout.shape):
                raise UnsupportedError("a result that only the backward pass has a use for")
            results[name] = values[number].reshape(layout.shape).to(layout.dtype)
            digits(results[name].expr.axes, (prod(layout.shape),))
        return results

    def _evaluate(self, node: Node) -> Any:
        out = self.graph.tensors[next(filter(None, node.results))]
        args, kwargs = resolve([node.args, node.kwargs], self._tensor)
        if function := VIEWS.get(node.op) or FILLS.get(node.op):
            args = [out, *args]
        elif not (function := self.operators.get(node.op)):
            raise UnsupportedError(node.op)
        elif out.dtype in FLOATS:
            for place, arg in enumerate(args):
                if isinstance(arg, Tensor) and place != SELECTORS.get(node.op):
                    args[place] = arg.to(out.dtype)
        try:
            return function(*args, **kwargs)
        except (TypeError, AttributeError) as error:
            raise UnsupportedError("an overload with other arguments") from error
