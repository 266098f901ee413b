"""The variables, functions and counted loops of one piece of C."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from ast_grep_py import SgNode

from memkernel.code.layout import MASK, mask_pragmas
from memkernel.code.syntax import (
    bare,
    end,
    field_text,
    find,
    integer,
    names,
    operands,
    parse,
    part,
    start,
)

_SCOPES = ("compound_statement", "for_statement", "function_definition", "lambda_expression")
_INTEGERS = {"int", "long", "short", "unsigned", "size_t", "ssize_t", "ptrdiff_t"}
_INTEGERS |= {f"{sign}int{bits}_t" for sign in ("", "u") for bits in (32, 64)}
_COSTLY = "exp exp2 expm1 log log2 log10 log1p pow erf erfc sin cos tan asin acos atan sinh cosh"
TRANSCENDENTAL = {name + f for name in [*_COSTLY.split(), "tanh", "cbrt"] for f in ("", "f")}
_CHEAP = "sqrt fabs fmax fmin fma floor ceil round rint nearbyint trunc copysign fmod"
MATHS = TRANSCENDENTAL | {name + f for name in _CHEAP.split() for f in ("", "f")}
_PURE = MATHS | {"abs", "labs", "min", "max", "isnan", "isinf", "isfinite", "signbit"}
_PURE |= {"float", "double", "static_cast", "__builtin_prefetch"}


@dataclass(eq=False)
class Variable:
    name: str
    type: str
    shape: str  # "scalar", "pointer", "array" or "reference"
    value: SgNode | None
    declarator: SgNode
    declaration: SgNode
    at: int
    until: int
    writes: list[SgNode] = field(default_factory=list)

    @property
    def is_integer(self) -> bool:
        return self.shape == "scalar" and bool(_INTEGERS & set(self.type.split()))

    @property
    def is_static(self) -> bool:
        return any(child.text() == "static" for child in self.declaration.children())

    @property
    def constant(self) -> SgNode | None:
        """The value that it has for all its life, if it has one."""
        return None if self.writes else self.value


@dataclass(eq=False)
class Loop:
    """`for (T counter = first; counter < stop; counter += step) { body }`."""

    node: SgNode
    counter: Variable
    first: SgNode
    stop: SgNode
    inclusive: bool
    step: SgNode | None
    body: SgNode
    parent: "Loop | None" = None
    inner: "list[Loop]" = field(default_factory=list)

    @cached_property
    def span(self) -> range:
        return range(start(self.node), end(self.node))

    @property
    def header(self) -> str:
        return self.node.text()[: start(self.body) - self.span.start].rstrip()

    @property
    def limit(self) -> str:
        """The first value that the counter does not take."""
        return f"{self.stop.text()} + 1" if self.inclusive else self.stop.text()

    @cached_property
    def pragmas(self) -> list[SgNode]:
        found, node = [], self.node.prev()
        while node and node.kind() == "comment":
            found += [node] if node.text().startswith(MASK) else []
            node = node.prev()
        return found[::-1]

    @property
    def directive(self) -> str:
        """Its pragmas, as words: `omp parallel for`."""
        return " ".join(word for pragma in self.pragmas for word in pragma.text().split()[1:])

    @property
    def start(self) -> int:
        """Where the loop begins, with its pragmas."""
        return start(self.pragmas[0]) if self.pragmas else self.span.start

    @cached_property
    def is_innermost(self) -> bool:
        kinds = ("for_statement", "for_range_loop", "while_statement", "do_statement")
        return not find(self.body, *kinds)

    @property
    def skips(self) -> bool:
        """Whether an iteration may end early."""
        return bool(self.body.find(kind="continue_statement"))

    def outwards(self) -> "list[Loop]":
        """This loop and those around it."""
        return [self, *(self.parent.outwards() if self.parent else [])]

    def nest(self) -> "list[Loop]":
        """This loop and those inside it."""
        return [self, *(loop for child in self.inner for loop in child.nest())]

    def owns(self, variable: Variable | None) -> bool:
        """Whether each iteration has a variable of its own."""
        return variable is not None and variable.at in self.span and not variable.is_static


def target(write: SgNode) -> SgNode:
    """What an assignment, `++` or `--` writes to."""
    return bare(write.field("left") or part(write, "argument"))


def writes(node: SgNode) -> list[SgNode]:
    return find(node, "assignment_expression", "update_expression")


def callee(call: SgNode) -> str:
    return field_text(call, "function").removeprefix("std::").partition("<")[0]


class Program:
    """Positions refer to `text`, in which pragmas are masked as comments."""

    def __init__(self, text: str) -> None:
        self.text = mask_pragmas(text)
        self.root = parse(self.text)
        self.variables: dict[str, list[Variable]] = defaultdict(list)
        for declaration in find(self.root, "declaration", "parameter_declaration"):
            for declarator in declaration.field_children("declarator"):
                if variable := _variable(declaration, declarator, len(self.text)):
                    self.variables[variable.name].append(variable)
        for write in writes(self.root):
            if variable := self.variable(target(write)):
                variable.writes.append(write)
        for pointer in find(self.root, "pointer_expression"):
            if pointer.text().startswith("&") and (variable := self.variable(target(pointer))):
                variable.writes.append(pointer)  # Whoever holds its address may write to it.
        self.loops = self._find_loops()
        self._taken = names(self.root)

    def variable(self, node: SgNode) -> Variable | None:
        """The variable that an identifier refers to."""
        return self.lookup(node.text(), start(node)) if node.kind() == "identifier" else None

    def lookup(self, name: str, at: int) -> Variable | None:
        visible = [v for v in self.variables.get(name, ()) if v.at <= at < v.until]
        return visible[-1] if visible else None

    def declared(self, statement: SgNode) -> list[Variable]:
        found = (self.variable(name) for name in find(statement, "identifier"))
        return list(dict.fromkeys(v for v in found if v and v.declaration == statement))

    def uses(self, variable: Variable, within: SgNode) -> list[SgNode]:
        found = [node for node in find(within, "identifier") if node.text() == variable.name]
        return [n for n in found if self.variable(n) is variable and start(n) != variable.at]

    def loop_at(self, node: SgNode) -> Loop | None:
        """The innermost counted loop that holds a node."""
        at = start(node)
        return next((loop for loop in reversed(self.loops) if at in loop.span), None)

    def fresh(self, name: str, near: SgNode | None = None) -> str:
        """An unused name. One asked for `near` a node is only unused there, so can be reused."""
        taken = self._taken
        if near:
            visible = {known for known in self.variables if self.lookup(known, start(near))}
            taken = names(near) | visible | self.defines.keys()
        candidates = (name if n == 1 else f"{name}{n}" for n in range(1, len(taken) + 2))
        chosen = next(candidate for candidate in candidates if candidate not in taken)
        self._taken.add(chosen)
        return chosen

    @cached_property
    def defines(self) -> dict[str, int | None]:
        return {
            field_text(node, "name"): integer(field_text(node, "value").split("//")[0])
            for node in find(self.root, "preproc_def")
        }

    @cached_property
    def functions(self) -> dict[str, SgNode]:
        """Function definitions and function-like macros, by name."""
        nodes = find(self.root, "function_definition", "preproc_function_def")
        return {name.text(): node for node in nodes if (name := node.find(kind="identifier"))}

    def is_pure(self, node: SgNode, callers: tuple[str, ...] = ()) -> bool:
        """Whether every call in a node computes a value from its arguments and nothing else."""
        called = {callee(call) for call in find(node, "call_expression")}
        return all(self._is_pure_function(name, callers) for name in called)

    def _is_pure_function(self, name: str, callers: tuple[str, ...]) -> bool:
        function = self.functions.get(name)
        if function is None or name in callers:
            return name in _PURE
        if function.kind() == "preproc_function_def":
            function = parse(f"int _ = {field_text(function, 'value')};")
            if writes(function):
                return False
        span = range(start(function), end(function))
        read = [v for node in find(function, "identifier") if (v := self.variable(node))]
        reaches_out = ("subscript_expression", "pointer_expression", "pointer_declarator")
        return (
            not find(function, *reaches_out, "reference_declarator", "gnu_asm_expression")
            and not any(v.writes and (v.at not in span or v.is_static) for v in read)
            and self.is_pure(function, (*callers, name))
        )

    def _find_loops(self) -> list[Loop]:
        loops: list[Loop] = []
        for node in find(self.root, "for_statement"):
            if loop := self._counted(node):
                loop.parent = next((o for o in reversed(loops) if loop.span.start in o.span), None)
                if loop.parent:
                    loop.parent.inner.append(loop)
                loops.append(loop)
        return loops

    def _counted(self, node: SgNode) -> Loop | None:
        condition, update = bare(part(node, "condition")), part(node, "update")
        counter = self.variable(part(condition, "left"))
        comparison, advance = field_text(condition, "operator"), field_text(update, "operator")
        if not counter or not counter.value or comparison not in ("<", "<="):
            return None
        declared = part(node, "initializer").field_children("declarator")
        if declared != [counter.declarator] or counter.writes != [update]:
            return None
        if advance not in ("++", "+=") or counter.shape != "scalar" or node.find(kind="ERROR"):
            return None
        stop, step = part(condition, "right"), update.field("right")
        return Loop(
            node, counter, counter.value, stop, comparison == "<=", step, part(node, "body")
        )


def _variable(declaration: SgNode, declarator: SgNode, last: int) -> Variable | None:
    kinds, node = [], declarator
    while node.kind() != "identifier":
        kinds.append(node.kind())
        inner = node.field("declarator") or next(iter(operands(node)), None)
        if inner is None or node.kind() == "function_declarator":
            return None
        node = inner
    shapes = (s for s in ("reference", "pointer", "array") if f"{s}_declarator" in kinds)
    scope = next((outer for outer in declaration.ancestors() if outer.kind() in _SCOPES), None)
    if scope is None and declaration.kind() == "parameter_declaration":
        return None
    return Variable(
        name=node.text(),
        type=field_text(declaration, "type").removeprefix("std::"),
        shape=next(shapes, "scalar"),
        value=declarator.field("value"),
        declarator=declarator,
        declaration=declaration,
        at=start(node),
        until=end(scope) if scope else last,
    )
