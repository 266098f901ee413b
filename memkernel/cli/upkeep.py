"""The commands that look after a data folder."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from memkernel.cli.connect import require_local
from memkernel.cli.output import Json, print_json

File = Annotated[Path, typer.Argument(metavar="FILE")]


def backup(file: File, as_json: Json = False) -> None:
    """Copy the store to a file, even while it is being served."""
    from memkernel.knowledge import backups
    from memkernel.settings import Settings

    require_local("backup")
    attempts = backups.backup(Settings().home, file)
    if as_json:
        print_json({"path": str(file), "attempts": attempts, "bytes": file.stat().st_size})
    else:
        print(f"Wrote and checked {file}, with {_attempts(attempts)}.")


def restore(file: File, as_json: Json = False) -> None:
    """Replace the store with a backup, and keep the old one beside it."""
    from memkernel.knowledge import backups
    from memkernel.settings import Settings

    require_local("restore")
    attempts, kept = backups.restore(home := Settings().home, file)
    if as_json:
        print_json({"home": str(home), "attempts": attempts, "kept": kept and str(kept)})
        return
    print(f"Restored {_attempts(attempts)} to {home}.")
    print("Tokens are as they were in the backup: revoke again any that were revoked since.")
    if kept:
        print(f"The old store is kept as {kept}.")


def reindex(as_json: Json = False) -> None:
    """Rebuild the vectors, the index, the values and the evidence from the log."""
    from memkernel.knowledge import backups
    from memkernel.knowledge.database import Database
    from memkernel.retrieval import upkeep
    from memkernel.settings import Settings

    require_local("reindex")
    settings = Settings()
    backups.require_store(settings.home)
    with backups.alone(settings.home, "reindex"), closing(Database(settings.home)) as database:
        done = upkeep.reindex(database, settings)
    if as_json:
        print_json(done)
        return
    index = "and indexed them" if done["indexed"] else "which are few enough to need no index"
    print(f"Relearned {_attempts(done['attempts'])}. Made {done['vectors']:,} vectors, {index}.")


def _attempts(count: int) -> str:
    return f"{count:,} attempt{'s' * (count != 1)}"
