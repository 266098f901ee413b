"""The commands that look after a store."""

from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from memkernel.cli.output import Json, print_json
from memkernel.errors import InputError

if TYPE_CHECKING:
    from memkernel.settings import Settings

File = Annotated[Path, Argument(metavar="FILE", help="The backup, which is one SQLite file.")]


def backup(file: File, as_json: Json = False) -> None:
    """Copy the store, with every project, to a file, even while it is being served."""
    from memkernel.phrases import count
    from memkernel.store import backups, moving

    settings = _local_settings("backup")
    if settings.database_url:
        attempts = moving.download(settings, file)
    else:
        attempts = backups.backup(settings.home, file)
    if as_json:
        print_json({"path": str(file), "attempts": attempts, "bytes": file.stat().st_size})
    else:
        print(f"Wrote and checked {file}, with {count(attempts, 'attempt')}.")


def restore(file: File, as_json: Json = False) -> None:
    """Replace the store with a backup, and keep the old one. In PostgreSQL it must be unused."""
    from memkernel.phrases import count
    from memkernel.store import backups, moving

    settings = _local_settings("restore")
    home, where, kept = settings.home, str(settings.home), None
    if settings.database_url:
        attempts, where = moving.upload(settings, file)
    else:
        attempts, kept = backups.restore(home, file)
    if as_json:
        print_json({"home": str(home), "attempts": attempts, "kept": kept and str(kept)})
        return
    print(f"Restored {count(attempts, 'attempt')} to {where}.")
    print("Tokens are as they were in the backup: revoke again any that were revoked since.")
    if kept:
        print(f"The old store is kept as {kept}.")


def move(as_json: Json = False) -> None:
    """Copy the data folder's whole memory to the unused database at $MEMKERNEL_DATABASE_URL."""
    from memkernel.phrases import count
    from memkernel.store import backups, moving

    settings = _local_settings("move")
    if not settings.database_url:
        raise InputError("set MEMKERNEL_DATABASE_URL to the PostgreSQL database to move it to")
    store = backups.require_store(settings.home)
    with backups.alone(settings.home, "move"):
        attempts, where = moving.upload(settings, store)
    if as_json:
        print_json({"attempts": attempts, "database": where, "kept": str(store)})
    else:
        moved = count(attempts, "attempt")
        print(f"Moved {moved}, with all motifs, values and tokens, to {where}.")
        print(f"{store} is unchanged, and is not used while MEMKERNEL_DATABASE_URL is set.")


def reindex(as_json: Json = False) -> None:
    """Rebuild the vectors, the index, the values and the evidence from the log."""
    from memkernel.phrases import count
    from memkernel.recording.rebuild import rebuild
    from memkernel.retrieval.vectors import checks
    from memkernel.store import backups, moving, projects
    from memkernel.store.database import Database

    settings = _local_settings("reindex")
    with ExitStack() as stack:
        if not settings.database_url:
            backups.require_store(settings.home)
            stack.enter_context(backups.alone(settings.home, "reindex"))
        database = stack.enter_context(closing(Database.of(settings)))
        if database.shared:
            moving.require_alone(database)
        done = Counter[str]()
        for project in projects.each(database):
            rebuild(project)
            done.update(checks.reindex(project, settings), attempts=moving.attempts_in(project))
    if as_json:
        print_json(done)
        return
    index = "and indexed them" if done["indexed"] else "which are few enough to need no index"
    attempts, vectors = count(done["attempts"], "attempt"), count(done["vectors"], "vector")
    print(f"Relearned {attempts}. Made {vectors}, {index}.")


def _local_settings(command: str) -> "Settings":
    from memkernel.settings import Settings

    if (settings := Settings()).url:
        raise InputError(f"{command} works on the store itself; unset MEMKERNEL_URL to run it here")
    return settings
