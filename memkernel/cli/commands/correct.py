"""The commands that retract, reinstate, approve, publish and purge."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, confirm

from memkernel.cli.output import Json, print_json
from memkernel.connect import open_memory, require_memory
from memkernel.errors import InputError

if TYPE_CHECKING:
    from memkernel.records import Purged, Retracted

Id = Annotated[str | None, Argument(metavar="ID", help="An attempt or a motif.")]
Reporter = Annotated[str | None, Option(metavar="NAME", help="Instead, all that this token wrote.")]


def retract(
    id: Id = None,
    reporter: Reporter = None,
    reason: Annotated[str, Option(help="Why, for the record.")] = "",
    as_json: Json = False,
) -> None:
    """Withdraw an attempt or a motif. Values become as if it had never been recorded."""
    _require_one(id, reporter)
    with open_memory() as memory:
        if reporter:
            return _counted("Retracted", memory.retract_reporter(reporter, reason), as_json)
        found = memory.retract(str(id), reason)
        follows = memory.whoami().role == "admin" and not all(a.approved for a in found.authors)
    also = ", and any kernels of others that hold its code" * follows
    return print_json(found) if as_json else print(f"Retracted {found.id}{also}.")


def reinstate(id: Id = None, reporter: Reporter = None, as_json: Json = False) -> None:
    """Undo a retraction, and bring back what went with it."""
    _require_one(id, reporter)
    with open_memory() as memory:
        if reporter:
            return _counted("Reinstated", memory.reinstate_reporter(reporter), as_json)
        found = memory.reinstate(str(id))
    return print_json(found) if as_json else print(f"Reinstated {found.id}.")


def approve(
    id: Annotated[str, Argument(metavar="ID", help="An attempt or a motif.")], as_json: Json = False
) -> None:
    """Let everyone's `optimize` use a writer's kernel or rewrite. Read it with `show` first."""
    with open_memory() as memory:
        found = memory.approve(id)
    print_json(found) if as_json else print(f"Approved the code of {found.id}.")


def publish(
    id: Annotated[str, Argument(metavar="ID", help="A motif.")], as_json: Json = False
) -> None:
    """Give a motif's words and code to every project. Retracting it takes them back."""
    with open_memory() as memory:
        copy = memory.publish(id)
    print_json(copy) if as_json else print(f"Published. The other projects have it as {copy.id}.")


def purge(
    id: Annotated[
        str | None,
        Argument(metavar="ID", help="An attempt, motif, kernel, repository, reporter or project."),
    ] = None,
    repository: Annotated[
        str | None, Option(metavar="PATH_OR_URL", help="As it was ingested.")
    ] = None,
    reporter: Reporter = None,
    project: Annotated[str | None, Option(metavar="NAME", help="Instead, a whole project.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: Json = False,
) -> None:
    """Erase something for good, with all its copies. It first shows what would go."""
    from memkernel.errors import NotFoundError
    from memkernel.git import public
    from memkernel.ingest import git

    kinds: dict[Any, str | None] = {None: id, "repository": repository}
    kinds |= {"reporter": reporter, "project": project}
    if len(given := [(kind, name) for kind, name in kinds.items() if name]) != 1:
        raise InputError("give an ID, or one of --repository, --reporter and --project")
    [(kind, name)] = given
    name = public(name) if git.is_url(name) else name
    require_memory()
    with open_memory() as memory:
        try:
            found = memory.purge(name, kind=kind, yes=yes)
        except NotFoundError:
            if kind not in (None, "repository") or str(path := Path(name).resolve()) == name:
                raise
            try:  # A folder is known by its whole path.
                found = memory.purge(str(path), kind="repository", yes=yes)
            except NotFoundError:
                raise NotFoundError(f"Nothing in the memory is called {name!r}.") from None
        print_json(found) if as_json else _show(found)
        if not (yes or as_json) and sys.stdin.isatty() and confirm("Erase it for good?"):
            _show(found := memory.purge(found.id, kind=found.kind, yes=True))
    if not found.done:
        print("memkernel: nothing was erased; add --yes to erase it", file=sys.stderr)
        raise Exit(2)


def _show(found: "Purged") -> None:
    from memkernel.cli.render import facts
    from memkernel.phrases import count

    erased = ", ".join(count(n, noun[:-1]) for noun, n in found.erased.items() if n)
    within = f", in the project {found.project}" * (found.kind != "project")
    others = ", ".join(found.elsewhere)
    verbs = ("erased", "redacted", "deleted") if found.done else ("erases", "redacts", "deletes")
    values = erased or "no records", ", ".join(found.redacted), "\n".join(found.files)
    facts(
        [
            (found.kind, found.id + within),
            *zip(verbs, values, strict=True),
            ("also in", others and f"{others}; set MEMKERNEL_PROJECT to purge it there"),
            ("warning", f"{found.warning} If it was a key, replace that key."),
        ]
    )


def _require_one(id: str | None, reporter: str | None) -> None:
    if bool(id) == bool(reporter):
        raise InputError("give either an ID or --reporter NAME")


def _counted(verb: str, counts: "Retracted", as_json: bool) -> None:
    said = ", ".join(f"{name} {count}" for name, count in counts)
    print_json(counts) if as_json else print(f"{verb}: {said}.")
