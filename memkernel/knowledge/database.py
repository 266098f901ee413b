"""Opening the database, and its transactions."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from sqlalchemy import Connection, bindparam, event, insert, inspect, text, update
from sqlalchemy.exc import SQLAlchemyError
from sqlmodel import Session, col, select

from memkernel.errors import InputError, MemkernelError, NotFoundError
from memkernel.knowledge.engine import Backend
from memkernel.knowledge.sqlite import WRITABLE, Sqlite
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
from memkernel.settings import Settings

REVISION = "0001"  # Known here so that opening a current store need not import Alembic.
_MOST_BOUND = 10_000  # Values in one statement; each database has its limit.

Named = TypeVar("Named", AttemptRow, FoundRow, MotifRow, SuggestionRow)
_SET_CLOCK, _CLOCK = update(ClockRow), select(ClockRow.seq)

# Each write ends with these, which bring what a higher layer derives into step with it.
BEFORE_COMMIT: list[Callable[[Session], None]] = []


class _Session(Session):
    """Holds on to its rows, where a plain session would query again for one that was let go."""


@event.listens_for(_Session, "loaded_as_persistent")
@event.listens_for(_Session, "pending_to_persistent")
def _hold(session: Session, row: object) -> None:
    session.info.setdefault("rows", []).append(row)


class Database:
    """The one at `url`, or else the one in the data folder."""

    def __init__(self, home: Path, url: str | None = None) -> None:
        self.home = home
        self._backend: Backend = _postgres(url) if url else Sqlite(home)
        self.name, self.shared = self._backend.name, bool(url)
        self._writer = threading.Lock()  # Fairer and quicker than SQLite's sleep and retry.
        self._closed = False
        try:
            home.mkdir(parents=True, exist_ok=True)
            # SQLite does not wait for its turn when two processes switch a new file to WAL.
            with FileLock(home / "memory.lock"):
                self._upgrade()
        except OSError as error:
            raise InputError(
                f"Cannot use {home} as the data folder: {error.strerror}. {WRITABLE}"
            ) from error

    @classmethod
    def of(cls, settings: Settings) -> "Database":
        return cls(settings.home, settings.database_url)

    @contextmanager
    def read(self) -> Iterator[Session]:
        """One consistent snapshot."""
        with self._transaction(self._backend.reading) as session:
            yield session
            session.connection().exec_driver_sql("COMMIT")  # A rollback drops prepared statements.

    @contextmanager
    def write(self, reporter: str = "local") -> Iterator[Session]:
        """All or nothing, one writer at a time. Keep slow work, such as embedding, outside."""
        with self._writer, self._transaction(self._backend.writing) as session:
            session.info["reporter"] = reporter
            yield session
            for finish in BEFORE_COMMIT:
                finish(session)
            if seq := session.info.get("seq"):
                session.connection().execute(_SET_CLOCK, {"seq": seq})
            session.commit()

    @contextmanager
    def write_aside(self) -> Iterator[Session]:
        """Need not wait for other writers. It takes no seq, and locks any row that it changes."""
        turn = nullcontext() if self.shared else self._writer
        with turn, self._transaction(self._backend.aside) as session:
            yield session
            session.commit()

    def close(self) -> None:
        self._closed = True
        self._backend.engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Session]:
        if self._closed:
            raise InputError("This Memory has been closed. Open a new one.")
        try:
            with _Session(self._backend.engine, expire_on_commit=False) as session:
                session.connection().exec_driver_sql(begin)
                yield session
        except SQLAlchemyError as error:
            if explained := self._backend.explain(error):
                raise explained from error
            raise

    def _upgrade(self) -> None:
        with self.read() as session:
            found = _revision(session.connection())
        if found == REVISION:
            return
        if found is not None and not (found.isdigit() and len(found) == len(REVISION)):
            raise InputError(f"{self.name} belongs to another program. Give memkernel its own.")
        if found is not None and found > REVISION:
            raise MemkernelError(
                f"{self.name} was written by a newer memkernel (schema {found}; this one reads "
                f"{REVISION}). Upgrade memkernel."
            )
        from alembic.command import upgrade
        from alembic.config import Config

        with self.write() as session:
            config = Config(attributes={"connection": session.connection()})
            config.set_main_option("script_location", "memkernel:migrations")
            upgrade(config, REVISION)


def _postgres(url: str) -> Backend:
    try:
        from memkernel.knowledge.postgres import Postgres
    except ImportError as error:
        raise InputError(
            f"MEMKERNEL_DATABASE_URL needs the extra memkernel[postgres]: {error}."
        ) from error
    return Postgres(url)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def tick(session: Session) -> int:
    """The next seq. Only within `write`, which sets the clock once, at the commit."""
    last = session.info.get("seq") or session.connection().execute(_CLOCK).scalar_one()
    session.info["seq"] = seq = int(last) + 1
    return seq


def among(
    session: Session, what: Any, column: Any, values: Iterable[Any], **equal: Any
) -> list[Any]:
    """Selects `what` where the column has any of the values. `session.get` then needs no SQL."""
    found: list[Any] = []
    for several, wanted in _parts([value for value in set(values) if value]):
        found += session.scalars(_among(what, column, several, *equal), equal | {"wanted": wanted})
    return found


def rows_among(session: Session, what: Any, column: Any, values: Iterable[Any]) -> list[Any]:
    """As `among`, for a table or a tuple of columns, in read-only rows: many times quicker."""
    parts = _parts(list(values))
    return [
        row
        for several, wanted in parts
        for row in run(session, _among(what, column, several), wanted=wanted)
    ]


def run(session: Session, query: Any, **values: Any) -> Sequence[Any]:
    """The rows of a statement that was built once. It does not see changes that await a flush."""
    return session.connection().execute(query, values).all()


def _parts(values: list[Any]) -> list[tuple[bool, Any]]:
    if len(values) == 1:  # The usual case, and a list makes SQLAlchemy write the SQL again.
        return [(False, values[0])]
    return [(True, values[at : at + _MOST_BOUND]) for at in range(0, len(values), _MOST_BOUND)]


@cache  # Building a statement takes longer than running it.
def _among(what: Any, column: Any, several: bool, *equal: str) -> Any:
    columns: Any = what if isinstance(what, tuple) else (what,)
    query = select(*columns).filter_by(**{name: bindparam(name) for name in equal})
    wanted: Any = bindparam("wanted", expanding=several)
    return query.where(column.in_(wanted) if several else column == wanted)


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
