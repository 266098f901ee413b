"""The command that turns repositories and old logs into memory."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from memkernel.cli.options import Ray, cluster_address, given
from memkernel.cli.output import Json, print_json, printable
from memkernel.connect import open_memory
from memkernel.errors import InputError

_LISTED = 20
_LOG_SECONDS = 5


def ingest(
    source: Annotated[
        str,
        typer.Argument(metavar="PATH_OR_URL", help="A repository, a folder, a log or an export."),
    ],
    hardware: Annotated[
        str | None,
        typer.Option(help="What a log's timings were taken on. With --ray, what to run on."),
    ] = None,
    language: Annotated[
        Literal["c", "triton", "cuda"] | None,
        typer.Option(help="For logs that do not name theirs."),
    ] = None,
    run: Annotated[
        bool, typer.Option("--run", help="Run its kernel files, to measure what is rewound.")
    ] = False,
    problem: Annotated[
        Path | None, typer.Option(metavar="PROBLEM.py", help="What to run them on.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="PROVIDER/NAME", help="Have this LLM rewind and word.")
    ] = None,
    api_base: Annotated[str | None, typer.Option(metavar="URL", help="The model's server.")] = None,
    max_calls: Annotated[int, typer.Option(min=1, help="The most calls to the model.")] = 100,
    keep_trust: Annotated[
        bool, typer.Option("--keep-trust", help="Believe an export as its own memory did.")
    ] = False,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Learn from a repository's kernels, ladders and history, or from another tool's log."""
    if given(api_base=api_base) and not model:
        raise InputError("--api-base needs --model")
    if problem and not (run and problem.is_file()):
        raise InputError(f"cannot read {problem}: No such file" if run else "--problem needs --run")
    if ray and not run:
        raise InputError("--ray needs --run")
    from memkernel.agent.llm.model import Llm
    from memkernel.harness.site import open_site
    from memkernel.ingest.intake import Options
    from memkernel.ingest.repositories.adviser import Adviser
    from memkernel.ingest.run import ingest

    adviser = Adviser(Llm(model, api_base), max_calls) if model else None
    with (
        open_memory() as memory,
        open_site(cluster_address(ray) if run else None) as site,
        _progress() as progress,
    ):
        options = Options(hardware, language, keep_trust, run, problem, progress, adviser, site)
        summary = ingest(memory, source, options)
    print_json(summary) if as_json else _show(summary)


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """On standard error: a spinner at a terminal, and a line now and then in a log."""
    from rich.console import Console

    from memkernel.cli.styles import plain

    if (console := Console(stderr=True)).is_terminal:
        with console.status("starting") as status:
            yield lambda doing: status.update(plain(doing))
        return
    last = time.monotonic()

    def log(doing: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _LOG_SECONDS:
            last = time.monotonic()
            print(printable(doing), file=sys.stderr)

    yield log


def _show(summary: dict[str, Any]) -> None:
    from memkernel.agent.budget import Cost
    from memkernel.cli import render, styles

    added = [styles.count(n, name[:-1]) for name, n in summary["added"].items() if n]
    skipped = [f"{entry['path']}: {entry['reason']}" for entry in summary["skipped"]]
    if more := skipped[_LISTED:]:
        skipped[_LISTED:] = [f"and {len(more):,} more, which --json lists"]
    render.facts(
        [
            ("added", ", ".join(added) or "nothing"),
            ("duplicates", summary["duplicates"] and str(summary["duplicates"])),
            ("skipped", "\n".join(skipped)),
            ("reworded", ", ".join(summary.get("revised", ()))),
            ("cost", styles.cost(Cost(**summary.get("cost", {})))),
        ]
    )
