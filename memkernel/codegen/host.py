"""Print the Python around generated functions: the guard, the forward pass and the fallback."""

import keyword
import math
import symtable
from functools import reduce
from typing import Any

from memkernel.codegen.expr import Buffer, UnsupportedError
from memkernel.codegen.graph import Symbol
from memkernel.codegen.lower import Call, Program
from memkernel.codegen.schedule import Nest

BUILTINS = {"any", "getattr", "isinstance", "list", "open", "repr", "tuple", "type", "vars"}
MODEL = '''
# The arguments of forward, then the model's tensors that the kernel uses.
DRAFTED_FOR = [
{drafted_for}
]


def describe(value):
    if isinstance(value, torch.Tensor):
        return value.shape, value.dtype, value.device.type
    return type(value), value


def constructor_arguments(*args, **kwargs):
    bound = inspect.signature(Model.__init__).bind(None, *args, **kwargs)
    bound.apply_defaults()
    return [describe(x) if torch.is_tensor(x) else repr(x) for x in bound.arguments.values()]


def settings_of(model):
    return [
        (name, value)
        for module in model.modules()
        for name, value in vars(module).items()
        if type(value) in (bool, int, float, str, tuple) and name != "training" and name[0] != "_"
    ]


class ModelNew(Model):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        same = constructor_arguments(*args, **kwargs) == constructor_arguments(*get_init_inputs())
        self._drafted_settings = settings_of(self) if same else None

    def _mismatch(self, values, named):
        """Why the generated code cannot serve this call, if it cannot."""
        if named or [describe(value) for value in values] != DRAFTED_FOR:
            return "it was generated for other shapes, dtypes, devices or arguments"
        if settings_of(self) != self._drafted_settings:
            return "it was generated for other constructor arguments or attributes"{mode_check}
        if torch.is_autocast_enabled({device}):
            return "it does not follow autocast"
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in values):
            return "it has no backward pass; call it under torch.no_grad()"
        return None

    def forward(self, *inputs, **named):
        values = {values}
        if reason := self._mismatch(values, named):
            warnings.warn(f"ModelNew is running the original forward, not its kernel: {{reason}}")
            return super().forward(*inputs, **named)
{body}
'''
MODE_CHECK = """
        if [module.training for module in self.modules()] != {training}:
            return "it was generated for {mode} mode\""""


def print_model(program: Program, launch: str, device: str) -> str:
    """`ModelNew`, for a file that already holds the problem. `launch` formats a nest's
    name and buffers into its call, and `device` is an expression."""
    values = [*program.inputs, *program.state]
    names = [value.name if isinstance(value, Buffer) else "_" for value in values]
    body = [f"[{', '.join(names)}] = values"]
    for step in program.steps:
        if isinstance(step, Call):
            body.append(_call(step, device))
        else:
            buffers = ", ".join(buffer.name for buffer in (*step.reads, *step.writes))
            body += [*_allocations(step, device), launch.format(step.name, buffers)]
    body += [f"{old.name}.copy_({new.name})" for old, new in program.updates.items()]
    body.append(f"return {_literal(program.output)}")
    state = ", ".join(map(_attribute, program.state.values()))
    training = program.training
    mode_check = training and MODE_CHECK.format(
        training=training, mode="train" if training[0] else "eval"
    )
    return MODEL.format(
        drafted_for="\n".join(f"    {_description(value, device)}," for value in values),
        mode_check=mode_check or "",
        device=device,
        values=f"[*inputs, {state}]" if state else "inputs",
        body="\n".join(f"        {line}" for line in body),
    )


def check_names(problem: str, generated: str) -> None:
    """The two share a module, so neither may rebind a name that the other uses."""
    ours = symtable.symtable(generated, "kernel", "exec")
    theirs = symtable.symtable(problem, "problem", "exec")
    bound = {symbol.get_name() for symbol in ours.get_symbols() if symbol.is_local()}
    assigned = {symbol.get_name() for symbol in theirs.get_symbols() if symbol.is_assigned()}
    if shared := assigned & (bound | BUILTINS) - {"ModelNew"}:
        raise UnsupportedError(f"the problem defines {min(shared)}, a name that the kernel needs")


def _allocations(nest: Nest, device: str) -> list[str]:
    return [
        f"{b.name} = torch.empty({b.shape}, dtype=torch.{b.dtype}, device={device})"
        for b in nest.writes
    ]


def _call(call: Call, device: str) -> str:
    function = "torch.tensor" if call.op == "tensor" else f"torch.ops.aten.{call.op}"
    if call.overload != "default":
        function = _member(function, call.overload)
    # Tracing is done on the CPU, wherever the kernel will run.
    named = {k: device if k == "device" and v else _literal(v) for k, v in call.kwargs.items()}
    if call.op == "tensor":
        named["device"] = device
    arguments = [*map(_literal, call.args), *(f"{k}={v}" for k, v in named.items())]
    results = ", ".join(result.name if result else "_" for result in call.results)
    results = f"[{results}]" if call.sequence else results
    return f"{results} = {function}({', '.join(arguments)})"


def _member(owner: str, name: str) -> str:
    plain = name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("__")
    return f"{owner}.{name}" if plain else f'getattr({owner}, "{name}")'


def _attribute(path: str) -> str:
    return reduce(_member, path.split("."), "self")


def _description(value: Any, device: str) -> str:
    if isinstance(value, Buffer):
        return f"({value.shape}, torch.{value.dtype}, {device})"
    return f"({'type(None)' if value is None else type(value).__name__}, {_literal(value)})"


def _literal(value: Any) -> str:
    match value:
        case Buffer():
            return value.name
        case Symbol():
            return f"torch.{value.name}"
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case list():
            return f"[{', '.join(map(_literal, value))}]"
        case tuple():
            return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
        case dict():
            return "{" + ", ".join(f"{k!r}: {_literal(v)}" for k, v in value.items()) + "}"
    return repr(value)
