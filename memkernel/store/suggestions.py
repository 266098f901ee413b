"""Logs suggestions without waiting for any writer.

SQLite allows one writer at a time. While it is busy, an entry waits as a file in the data folder,
where the next suggestion, or an attempt that names it, finds it from any process.
"""

from contextlib import suppress
from pathlib import Path

from memkernel.errors import BusyError
from memkernel.files import write_text
from memkernel.records.entries import SuggestionEntry
from memkernel.store.database import Database
from memkernel.store.tables import SuggestionRow
from memkernel.store.transaction import Transaction

_FOLDER = "suggestions"


def log(database: Database, entry: SuggestionEntry) -> None:
    try:
        with database.write_aside(wait=0) as db:
            stored = store_waiting(db)
            store(db, entry)
    except BusyError:
        (folder := database.home / _FOLDER).mkdir(0o700, exist_ok=True)
        write_text(folder / f"{entry.id}.json", entry.model_dump_json(ensure_ascii=True))
        return
    for file in stored:
        file.unlink(missing_ok=True)


def store_waiting(db: Transaction) -> list[Path]:
    """Returns the files, which may be deleted once the transaction is committed."""
    files = list((db.home / _FOLDER).glob("s-*.json"))
    for file in files:
        # Another process may have just deleted it, and a power cut may have left it empty.
        with suppress(FileNotFoundError, ValueError):
            store(db, SuggestionEntry.model_validate_json(file.read_bytes()))
    return files


def store(db: Transaction, entry: SuggestionEntry) -> None:
    row = {name: value for name, value in entry if name != "type"}
    db.insert(SuggestionRow, [row], skip_known=True)
