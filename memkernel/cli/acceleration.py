"""The course of `accelerate`, and what it prints."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from memkernel import phrases
from memkernel.agent.accelerating import Accelerator, Part, cost_of
from memkernel.agent.budget import Cost
from memkernel.agent.plan import Plan
from memkernel.agent.run import Run
from memkernel.cli import progress, render
from memkernel.cli.output import print_json
from memkernel.codegen.shelf import INDEX, Shelf, files_of
from memkernel.connect import MemoryLike
from memkernel.errors import InputError
from memkernel.files import write_text
from memkernel.harness.problem_file import Harness, check_problem
from memkernel.harness.sizes import with_sizes
from memkernel.harness.whole import Race, Whole, open_whole
from memkernel.integrations.kernel_file import kernel_file
from memkernel.integrations.regions import Met, noted, shelf_of, wins
from memkernel.records import Language

_BASELINES = {"eager": "eager", "compile": "torch.compile"}


def run(
    memory: MemoryLike,
    plan: Plan,
    problem: dict[str, Any] | None,
    language: Language,
    export: Path | None,
    as_json: bool,
) -> bool:
    """Whether the model's outputs are the same. `problem` holds its name, source and sizes."""
    if problem:
        check_problem(problem["source"], problem["name"])
        with_sizes(problem["source"], problem["sizes"])  # A misspelt size fails before any work.
    if export:
        _prepare(export)
    console = render.console()
    console.quiet = as_json

    def search(plan: Plan, region: Met) -> Run:
        with (
            Harness(region.source, region.name, language=language, sizes=region.sizes) as harness,
            progress.Progress(harness, None, as_json, kernel_file, named=True) as observer,
        ):
            return plan.run(harness, memory, observer)

    with open_whole(language) as whole:
        with console.status("compiling and profiling"):
            parts = _parts(whole, problem)
        console.print(progress.headings(named=True), soft_wrap=True)
        Accelerator(memory, whole.hardware, plan, search).improve(parts)
        shelf = shelf_of(memory, (part.region for part in parts), whole.hardware)
        with console.status("checking and timing the whole model"):
            race = whole.race(problem["name"], shelf) if problem else None
        sound = not race or race.same_outputs
        if export and sound:
            _export(export, shelf, whole)
    cost = cost_of(parts)
    if as_json:
        written = str(export) if export and sound else None
        report = {"hardware": whole.hardware, "cost": asdict(cost), "exported": written}
        print_json(report | {"regions": [*map(_plain, parts)], "model": race and _plain_race(race)})
    else:
        _show(parts, race, cost, export if sound else None)
    return sound


def _parts(whole: Whole, problem: dict[str, Any] | None) -> list[Part]:
    regions, total = [], None
    if problem:
        found, total = whole.cut(**problem)
        with suppress(ValidationError):
            regions = [Met(**fields) for fields in found]
    elif not (regions := noted(whole.device)):
        raise InputError(
            'no region is noted; run the model under torch.compile(model, backend="memkernel") '
            "and torch.no_grad(), or give its file"
        )
    times = [one.calls * whole.profile(one.name, one.source, one.sizes) for one in regions]
    total = max(total or 0, sum(times))
    return [Part(region, ms / total) for region, ms in zip(regions, times, strict=True)]


def _prepare(folder: Path) -> None:
    """Fails before the work is done, not after."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        others = not (folder / INDEX).exists() and any(folder.iterdir())
    except OSError as error:
        raise InputError(f"cannot use {folder} as a folder: {error.strerror}") from None
    if others:
        raise InputError(f"{folder} holds other files; export to an empty folder")


def _export(folder: Path, shelf: Shelf, whole: Whole) -> None:
    for name, data in whole.builds(shelf).items():
        if not (folder / name).exists():  # A running program may have it mapped.
            (folder / name).write_bytes(data)
    for name, text in files_of(shelf, whole.hardware).items():
        write_text(folder / name, text)


def _plain(part: Part) -> dict[str, Any]:
    best = part.best
    return part.region.model_dump(exclude={"source", "device"}) | {
        "share": part.share,
        "attempts": part.attempts,
        "skipped": part.skipped,
        "best": best and best.id,
        "latency_ms": best and best.latency_ms,
        "speedup": best and best.speedup.compile,
        "used": bool(best and wins(best)),
    }


def _plain_race(race: Race) -> dict[str, Any]:
    against = {role: asdict(e) | {"outcome": e.outcome} for role, e in race.against.items()}
    return asdict(race) | {"against": against, "same_outputs": race.same_outputs}


def _show(parts: list[Part], race: Race | None, cost: Cost, export: Path | None) -> None:
    def cells(part: Part) -> tuple[object, ...]:
        best, region = part.best, part.region
        head = region.name, region.calls, f"{part.share:.0%}", part.attempts
        if not best:
            return *head, "-", "-", f"Inductor: {part.skipped or 'no kernel passed'}"
        figures = phrases.milliseconds(best.latency_ms), render.ratio(best, "compile")
        why = "the kernel has limits" if best.outcome("compile") == "faster" else "no clear gain"
        why = "no kernel of its own" if best.left_to_library else why
        return *head, *figures, best.id if wins(best) else f"Inductor: {why}"

    print()
    headings = "region", "calls", "share", "attempts", "latency", "vs compile", "uses"
    render.table(headings, map(cells, parts)) if parts else print("The model has no region.")
    print()
    rows: list[render.Row] = []
    if race:
        gap = f"the largest difference from eager is {race.errors['memkernel']:.1g} of its scale"
        rows.append(("outputs", f"{'the same' if race.same_outputs else 'DIFFERENT'}: {gap}"))
    if race and race.same_outputs:
        rows.append(("whole model", phrases.milliseconds(race.ms["memkernel"])))
        for role, found in race.against.items():
            theirs = phrases.milliseconds(race.ms[role])
            said = f"{found.speedup:.2f}x ({found.low:.2f} to {found.high:.2f}), {found.outcome}"
            rows.append((f"vs {_BASELINES[role]}", f"{said}; it takes {theirs}"))
    rows += [("cost", render.cost(cost)), ("exported to", str(export or ""))]
    if race and not race.same_outputs:
        rows.append(("what to do", "`memkernel retract` a kernel of the table, and run this again"))
    elif any(part.best and wins(part.best) for part in parts):
        rows.append(("use it with", 'torch.compile(model, backend="memkernel"), under no_grad()'))
    render.facts(rows)
