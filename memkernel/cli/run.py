"""The commands that run kernels."""

import random
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from memkernel.cli.output import Json, print_json
from memkernel.errors import InputError
from memkernel.files import check_writable, read_text

if TYPE_CHECKING:
    from memkernel.harness.session import Harness
    from memkernel.records import Kernel, Language

Problem = Annotated[
    Path, typer.Argument(metavar="PROBLEM.py", help="A problem in KernelBench's format.")
]
Sizes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Override one of the problem's sizes."),
]
Timeout = Annotated[
    float,
    typer.Option(min=0.1, max=86400, metavar="SECONDS", help="The limit for a build or one call."),
]


def optimize(
    problem: Problem,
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
    timeout: Timeout = 180,
    as_json: Json = False,
) -> None:
    """Draft a kernel, improve it attempt by attempt, and write the best one to a file."""
    _warm_up()
    from memkernel.agent import loop
    from memkernel.agent.rewriter import Rewriter
    from memkernel.cli.progress import Progress
    from memkernel.memory import Memory

    output = output or Path(f"{problem.stem}_optimized.py")
    check_writable(output)
    if output.resolve() in (problem.resolve(), start and start.resolve()):
        raise InputError(f"writing to {output} would replace an input; choose another with -o")
    kernel = _read_kernel(start) if start else None
    if kernel and language and kernel.language not in (language, "torch"):
        raise InputError(f"{start} is a {kernel.language} kernel, not {language}; drop --language")
    chosen = language or (kernel.language if kernel else "c")
    with Memory() as memory, _harness(problem, chosen, sizes, timeout) as harness:
        generator = Rewriter(harness, memory, kernel, random.Random(seed) if no_memory else None)
        with Progress(harness, output, quiet=as_json) as progress:
            search = loop.optimize(harness, memory, generator, budget, progress)
            progress.finish(search)
    if as_json:
        written = str(output) if search.best else None
        print_json({"best": search.best, "attempts": search.attempts, "output": written})
    raise typer.Exit(0 if search.best else 1)


def verify(
    problem: Problem,
    kernel: Annotated[
        Path, typer.Argument(metavar="KERNEL.py", help="A file that defines ModelNew.")
    ],
    sizes: Sizes = None,
    parent: Annotated[
        str | None, typer.Option(metavar="ID", help="The attempt it came from, to time it against.")
    ] = None,
    against_compile: Annotated[
        bool, typer.Option("--compile", help="Time it against torch.compile too.")
    ] = False,
    timeout: Timeout = 180,
    as_json: Json = False,
) -> None:
    """Check a kernel against the problem's reference, time it, and record the attempt."""
    _warm_up()
    from memkernel.agent.loop import make_attempt
    from memkernel.agent.search import Proposal
    from memkernel.cli import render
    from memkernel.memory import Memory

    code = _read_kernel(kernel)
    with Memory() as memory:
        earlier = memory.attempt(parent) if parent else None
        if earlier and not earlier.source:
            raise InputError(f"{earlier.id} was recorded without source, so it cannot be timed")
        with _harness(problem, code.language, sizes, timeout) as harness:
            proposal = Proposal(code, kernel.name, earlier)
            attempt = make_attempt(
                harness, memory, proposal, thorough=True, against_compile=against_compile
            )
    print_json(attempt) if as_json else render.attempt(attempt)
    raise typer.Exit(0 if attempt.verdict == "passed" else 1)


def _warm_up() -> None:
    """Lets torch load in the harness while the memory loads here."""
    from memkernel.harness import spawner

    spawner.shared()


def _read_kernel(path: Path) -> "Kernel":
    from memkernel.code.source import read_kernel
    from memkernel.records import MAX_SOURCE

    return read_kernel(read_text(path, MAX_SOURCE))


def _harness(
    problem: Path, language: "Language", sizes: list[str] | None, timeout: float
) -> "Harness":
    from memkernel.harness.session import Harness
    from memkernel.harness.sizes import parse_size
    from memkernel.records import MAX_SOURCE

    return Harness(
        read_text(problem, MAX_SOURCE),
        problem.stem,
        language=language,
        sizes=dict(map(parse_size, sizes or [])),
        timeout=timeout,
    )
