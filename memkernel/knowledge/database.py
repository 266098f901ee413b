"""Opening the database, and its transactions."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from sqlalchemy import (
    URL,
    Connection,
    bindparam,
    create_engine,
    event,
    insert,
    inspect,
    text,
    update,
)
from sqlalchemy.exc import DBAPIError
from sqlmodel import Session, col, select

from memkernel.errors import InputError, MemkernelError, NotFoundError
from memkernel.knowledge.tables import (
    AttemptRow,
    ClockRow,
    FoundRow,
    Json,
    MotifRow,
    Row,
    SettingRow,
    SuggestionRow,
)

REVISION = "0001"  # Known here so that opening a current store need not import Alembic.
_WAIT_SECONDS = 30
_MOST_BOUND = 10_000  # Values in one statement; each database has its limit.
_RESTORE = "Restore it from a backup, or set MEMKERNEL_HOME to another folder."
_WRITABLE = "Make it writable, or set MEMKERNEL_HOME to another folder."
_REMEDIES = {
    sqlite3.SQLITE_NOTADB: _RESTORE,
    sqlite3.SQLITE_CORRUPT: _RESTORE,
    sqlite3.SQLITE_ERROR: _RESTORE,
    sqlite3.SQLITE_READONLY: _WRITABLE,
    sqlite3.SQLITE_CANTOPEN: _WRITABLE,
    sqlite3.SQLITE_FULL: "Free some disk space.",
    sqlite3.SQLITE_IOERR: "Check the disk and its free space.",
    sqlite3.SQLITE_BUSY: "Another process is holding it; try again when that has finished.",
}

Named = TypeVar("Named", AttemptRow, FoundRow, MotifRow, SuggestionRow)
_SET_CLOCK = update(ClockRow)
_TAKE_CLOCK = _SET_CLOCK.values(seq=col(ClockRow.seq)).returning(col(ClockRow.seq))


class _Session(Session):
    """Holds on to its rows, where a plain session would query again for one that was let go."""


@event.listens_for(_Session, "loaded_as_persistent")
@event.listens_for(_Session, "pending_to_persistent")
def _hold(session: Session, row: object) -> None:
    session.info.setdefault("rows", []).append(row)


class Database:
    def __init__(self, home: Path) -> None:
        self.path = home / "memory.db"
        self._writer = threading.Lock()  # Fairer and quicker than SQLite's sleep and retry.
        self._closed = False
        self._engine = create_engine(
            URL.create("sqlite", database=str(self.path)),
            connect_args={"timeout": _WAIT_SECONDS, "isolation_level": None},
            max_overflow=-1,
        )
        event.listen(self._engine, "connect", _set_pragmas)
        try:
            home.mkdir(parents=True, exist_ok=True)
            # SQLite does not wait for its turn when two processes switch a new file to WAL.
            with FileLock(home / "memory.lock"):
                self._upgrade()
        except OSError as error:
            raise InputError(
                f"Cannot use {home} as the data folder: {error.strerror}. {_WRITABLE}"
            ) from error

    @contextmanager
    def read(self) -> Iterator[Session]:
        """One consistent snapshot."""
        with self._transaction("BEGIN") as session:
            yield session

    @contextmanager
    def write(self, reporter: str = "local") -> Iterator[Session]:
        """All or nothing, one writer at a time. Keep slow work, such as embedding, outside."""
        with self._writer, self._transaction("BEGIN IMMEDIATE") as session:
            session.info["reporter"] = reporter
            yield session
            if seq := session.info.get("seq"):
                session.connection().execute(_SET_CLOCK, {"seq": seq})
            session.commit()

    def close(self) -> None:
        self._closed = True
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Session]:
        if self._closed:
            raise InputError("This Memory has been closed. Open a new one.")
        try:
            with _Session(self._engine, expire_on_commit=False) as session:
                session.connection().exec_driver_sql(begin)
                yield session
        except DBAPIError as error:
            remedy = _REMEDIES.get(getattr(error.orig, "sqlite_errorcode", 0) & 0xFF)
            if remedy is None:
                raise
            raise MemkernelError(f"Cannot use {self.path}: {error.orig}. {remedy}") from error

    def _upgrade(self) -> None:
        with self.read() as session:
            found = _revision(session.connection())
        if found == REVISION:
            return
        if found is not None and found > REVISION:
            raise MemkernelError(
                f"{self.path} was written by a newer memkernel (schema {found}; this one reads "
                f"{REVISION}). Upgrade memkernel."
            )
        from alembic.command import upgrade
        from alembic.config import Config

        with self.write() as session:
            config = Config(attributes={"connection": session.connection()})
            config.set_main_option("script_location", "memkernel:migrations")
            upgrade(config, REVISION)


def _set_pragmas(connection: sqlite3.Connection, _: Any) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def tick(session: Session) -> int:
    """The next seq. The first locks the clock, which is then set once, at the commit."""
    last = session.info.get("seq") or session.connection().execute(_TAKE_CLOCK).scalar_one()
    session.info["seq"] = seq = int(last) + 1
    return seq


def among(
    session: Session, what: Any, column: Any, values: Iterable[Any], **equal: Any
) -> list[Any]:
    """Selects `what` where the column has any of the values. `session.get` then needs no SQL."""
    wanted, query = [value for value in set(values) if value], _among(what, column, *equal)
    found: list[Any] = []
    for start in range(0, len(wanted), _MOST_BOUND):
        found += session.scalars(query, equal | {"wanted": wanted[start : start + _MOST_BOUND]})
    return found


@cache  # Building a statement takes longer than running it.
def _among(what: Any, column: Any, *equal: str) -> Any:
    query = select(what).filter_by(**{name: bindparam(name) for name in equal})
    return query.where(column.in_(bindparam("wanted", expanding=True)))


_insert = cache(insert)


def insert_all(session: Session, table: type[Row], rows: Sequence[Json]) -> None:
    """Many times quicker than adding objects. Flush first any that these rows refer to."""
    if rows:
        session.connection().execute(_insert(table), rows)


def setting(session: Session, name: str) -> str | None:
    row = session.get(SettingRow, name)
    return row.value if row else None


def find(session: Session, table: type[Named], id: str, field: str | None = None) -> Named:
    """The row with this id, or the only one whose id starts with it."""
    rows = matches(session, table, id)
    return only(
        rows, table.__name__.removesuffix("Row").lower().replace("found", "kernel"), id, field
    )


def matches(session: Session, table: type[Named], prefix: str) -> list[Named]:
    if not prefix or not prefix.isprintable():
        return []
    if row := session.get(table, prefix):
        return [row]
    starts = col(table.id).startswith(prefix, autoescape=True)
    return list(session.exec(select(table).where(starts).order_by(table.id).limit(3)))


Found = TypeVar("Found", bound=AttemptRow | FoundRow | MotifRow | SuggestionRow)


def only(rows: list[Found], noun: str, id: str, field: str | None = None) -> Found:
    if not rows:
        raise NotFoundError(f"No {noun} has the id {id!r}. Check the id and the memory.", field)
    if len(rows) > 1:
        examples = ", ".join(row.id for row in rows[:3])
        raise InputError(
            f"Several ids start with {id!r}, such as {examples}. Give more of it.", field
        )
    return rows[0]
