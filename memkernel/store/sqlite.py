"""The embedded database: one file in the data folder."""

import sqlite3
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event

from memkernel.errors import BusyError, MemkernelError
from memkernel.store.backend import WAIT_SECONDS, Mode, dumps, loads

FILE = "memory.db"
WRITABLE = "Make it writable, or set MEMKERNEL_HOME to another folder."
_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "cache_size=-12000",  # In KiB. Ids are random, so a batch touches pages all over each index.
    "wal_autocheckpoint=8000",  # In pages. One that many commits wrote is then copied only once.
)
_RESTORE = "Restore it from a backup, or set MEMKERNEL_HOME to another folder."
_REMEDIES = {
    sqlite3.SQLITE_NOTADB: _RESTORE,
    sqlite3.SQLITE_CORRUPT: _RESTORE,
    sqlite3.SQLITE_ERROR: _RESTORE,
    sqlite3.SQLITE_READONLY: WRITABLE,
    sqlite3.SQLITE_CANTOPEN: WRITABLE,
    sqlite3.SQLITE_FULL: "Free some disk space.",
    sqlite3.SQLITE_IOERR: "Check the disk and its free space.",
    sqlite3.SQLITE_BUSY: "Another process is holding it; try again when that has finished.",
}


class Sqlite:
    def __init__(self, home: Path) -> None:
        self.name = str(home / FILE)
        self.engine = create_engine(
            URL.create("sqlite", database=self.name),
            connect_args={"timeout": WAIT_SECONDS, "isolation_level": None},
            max_overflow=-1,
            pool_use_lifo=True,  # A connection loses its cached pages when another one writes.
            json_serializer=dumps,
            json_deserializer=loads,
        )
        event.listen(self.engine, "connect", _set_pragmas)

    def begin(self, connection: Connection, mode: Mode, wait: float) -> None:
        driver: Any = connection.connection.driver_connection
        if mode == "read" or wait == WAIT_SECONDS:
            driver.execute("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
            return
        driver.execute(f"PRAGMA busy_timeout={1000 * wait:.0f}")
        try:
            driver.execute("BEGIN IMMEDIATE")
        finally:
            driver.execute(f"PRAGMA busy_timeout={1000 * WAIT_SECONDS}")

    def explain(self, error: Exception) -> MemkernelError | None:
        cause = getattr(error, "orig", error)
        if not (remedy := _REMEDIES.get(code := getattr(cause, "sqlite_errorcode", 0) & 0xFF)):
            return None
        kind = BusyError if code == sqlite3.SQLITE_BUSY else MemkernelError
        return kind(f"Cannot use {self.name}: {cause}. {remedy}")


def _set_pragmas(connection: sqlite3.Connection, _: Any) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
