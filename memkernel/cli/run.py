"""The commands that run kernels."""

import random
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from memkernel.cli.output import Json, print_json
from memkernel.errors import InputError
from memkernel.files import check_writable, read_text

if TYPE_CHECKING:
    from memkernel.memory import Memory
    from memkernel.records import Kernel

Hardware = Annotated[
    str | None, typer.Option(help="A GPU to compile for when it is not here, such as H100.")
]
Dtype = Annotated[
    Literal["float32", "float16", "bfloat16"] | None,
    typer.Option(help="Cast the problem's floating inputs and weights."),
]
Tf32 = Annotated[bool, typer.Option("--tf32", help="Allow TF32 on a GPU, for PyTorch too.")]
Sizes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Override one of the problem's sizes."),
]
Timeout = Annotated[
    float | None,
    typer.Option(
        min=0.1, max=86400, metavar="SECONDS", help="For a build or one call; by default 180."
    ),
]


def optimize(
    problem: Annotated[
        Path, typer.Argument(metavar="PROBLEM.py", help="A problem in KernelBench's format.")
    ],
    start: Annotated[
        Path | None,
        typer.Option("--from", metavar="KERNEL.py", help="Improve this kernel, not a draft."),
    ] = None,
    language: Annotated[
        Literal["c", "triton", "cuda"] | None,
        typer.Option(help="By default that of --from, or else c."),
    ] = None,
    budget: Annotated[int, typer.Option(min=1, help="The most attempts to make.")] = 12,
    sizes: Sizes = None,
    seed: Annotated[int, typer.Option(help="Fixes the order under --no-memory.")] = 0,
    no_memory: Annotated[
        bool, typer.Option("--no-memory", help="Try the same rewrites in random order.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="By default PROBLEM_optimized.py."),
    ] = None,
    hardware: Hardware = None,
    dtype: Dtype = None,
    tf32: Tf32 = False,
    timeout: Timeout = None,
    as_json: Json = False,
) -> None:
    """Draft a kernel, improve it attempt by attempt, and write the best one to a file."""
    _warm_up()
    from memkernel.agent import loop
    from memkernel.agent.rewriter import Rewriter
    from memkernel.cli.progress import Progress
    from memkernel.harness.session import Harness
    from memkernel.harness.sizes import parse_size
    from memkernel.memory import Memory

    output = output or Path(f"{problem.stem}_optimized.py")
    check_writable(output)
    if output.resolve() in (problem.resolve(), start and start.resolve()):
        raise InputError(f"writing to {output} would replace an input; choose another with -o")
    kernel = _read_kernel(start) if start else None
    if kernel and language and kernel.language not in (language, "torch"):
        raise InputError(f"{start} is a {kernel.language} kernel, not {language}; drop --language")
    setting = _read_problem(problem)
    setting |= {
        "language": language or (kernel.language if kernel else "c"),
        "sizes": dict(map(parse_size, sizes or [])),
    }
    setting |= _given(hardware=hardware, dtype=dtype, tf32=tf32, timeout=timeout)
    with Memory() as memory, Harness(**setting) as harness:
        generator = Rewriter(harness, memory, kernel, random.Random(seed) if no_memory else None)
        with Progress(harness, output, quiet=as_json) as progress:
            search = loop.optimize(harness, memory, generator, budget, progress)
            progress.finish(search)
    if as_json:
        written = str(output) if search.best else None
        print_json({"best": search.best, "attempts": search.attempts, "output": written})
    raise typer.Exit(0 if search.best else 1)


def verify(
    problem: Annotated[
        Path,
        typer.Argument(
            metavar="PROBLEM.py", help="A problem, or the id of an attempt to verify again."
        ),
    ],
    kernel: Annotated[
        Path | None, typer.Argument(metavar="KERNEL.py", help="A file that defines ModelNew.")
    ] = None,
    sizes: Sizes = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE,...", help="One more set of sizes to measure and record. Repeat it."
        ),
    ] = None,
    parent: Annotated[
        str | None, typer.Option(metavar="ID", help="The attempt it came from, to time it against.")
    ] = None,
    against_compile: Annotated[
        bool, typer.Option("--compile", help="Time it against torch.compile too.")
    ] = False,
    hardware: Hardware = None,
    dtype: Dtype = None,
    tf32: Tf32 = False,
    timeout: Timeout = None,
    as_json: Json = False,
) -> None:
    """Check a kernel against the problem's reference, time it, and record the attempt."""
    _warm_up()
    from memkernel.agent.loop import make_attempt
    from memkernel.agent.search import Proposal
    from memkernel.cli import render
    from memkernel.harness.session import Harness
    from memkernel.harness.sizes import parse_shapes, parse_size, with_sizes
    from memkernel.memory import Memory

    attempts = []
    with Memory() as memory:
        if kernel:
            code, setting = _read_kernel(kernel), _read_problem(problem)
        else:
            code, setting = _as_recorded(memory, str(problem))
        setting |= _given(hardware=hardware, dtype=dtype, tf32=tf32, timeout=timeout)
        base = setting.pop("sizes", {}) | dict(map(parse_size, sizes or []))
        variations = [base | more for text in shapes or [] for more in parse_shapes(text)]
        earlier = memory.attempt(parent) if parent else None
        if earlier and not earlier.source:
            raise InputError(f"{earlier.id} was recorded without source, so it cannot be timed")
        for chosen in variations:
            with_sizes(setting["source"], chosen)  # a misspelt name fails before any is measured
        for chosen in variations or [base]:
            with Harness(**setting, language=code.language, sizes=chosen) as harness:
                proposal = Proposal(code, "", earlier)
                attempt = make_attempt(
                    harness, memory, proposal, thorough=True, against_compile=against_compile
                )
            attempts.append(attempt)
    if as_json:
        print_json({"attempts": attempts} if shapes else attempts[0])
    elif shapes:
        render.by_size(attempts)
    else:
        render.attempt(attempts[0])
    raise typer.Exit(0 if all(attempt.verdict == "passed" for attempt in attempts) else 1)


def _given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


def _warm_up() -> None:
    """Lets torch load in the harness while the memory loads here."""
    from memkernel.harness import spawner

    spawner.shared()


def _read_kernel(path: Path) -> "Kernel":
    from memkernel.code.source import read_kernel
    from memkernel.records import MAX_SOURCE

    return read_kernel(read_text(path, MAX_SOURCE))


def _read_problem(path: Path) -> dict[str, Any]:
    from memkernel.records import MAX_SOURCE

    return {"source": read_text(path, MAX_SOURCE), "name": path.stem}


def _as_recorded(memory: "Memory", id: str) -> "tuple[Kernel, dict[str, Any]]":
    from memkernel.agent.search import kernel_of
    from memkernel.harness.session import setting_of

    if not id.startswith("a-") or Path(id).exists():
        raise InputError(f"give the kernel too: memkernel verify {id} KERNEL.py")
    attempt = memory.attempt(id)
    return kernel_of(attempt), setting_of(attempt)
