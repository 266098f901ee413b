"""Copies a whole store between a file and PostgreSQL, row for row."""

import secrets
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import Table, delete, func, insert, text, update
from sqlmodel import Session, col, select

from memkernel.errors import InputError, MemkernelError
from memkernel.knowledge import backups
from memkernel.knowledge.database import Database
from memkernel.knowledge.tables import (
    AttemptRow,
    ClockRow,
    FactRow,
    FoundRow,
    Row,
    TaskRow,
    VersionRow,
)
from memkernel.settings import Settings

_PAGE = 2000
_OTHERS = text(
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
    "AND application_name = current_setting('application_name') AND pid <> pg_backend_pid()"
)


def upload(settings: Settings, file: Path) -> tuple[int, str]:
    """All or nothing. Returns the number of attempts, and the database's name."""
    with backups.failing(f"read {file}"):
        backups.require_backup(file)
        with closing(Database.of(settings)) as target:
            require_alone(target)
            with target.write() as session:
                _require_unused(session, target.name)
                # Through a copy, since opening a store of an older release migrates it.
                with (
                    backups.snapshot(file, settings.home, backups.UNCHANGED) as (copy, attempts),
                    closing(Database(copy.parent)) as source,
                ):
                    _copy(source, session)
                session.connection().exec_driver_sql(f"ANALYZE {', '.join(Row.metadata.tables)}")
    return attempts, target.name


def download(settings: Settings, file: Path) -> int:
    """Writes the same kind of backup as a data folder's. Returns the number of attempts."""
    folder = backups.destination(settings.home, file).parent
    with (
        backups.failing(f"write {file}"),
        closing(Database.of(settings)) as source,
        TemporaryDirectory(prefix=".memkernel-", dir=folder) as scratch,
    ):
        with closing(Database(Path(scratch))) as target, target.write() as session:
            _copy(source, session)
        return backups.backup(Path(scratch), file)


def require_alone(database: Database) -> None:
    """A process that has the store open keeps what it has read of it."""
    with database.read() as session:
        if session.connection().scalar(_OTHERS):
            raise MemkernelError(
                f"Another memkernel process, such as a server, is using {database.name}. "
                "Stop them all, and try again."
            )


def attempts_in(database: Database) -> int:
    with database.read() as session:
        return session.exec(select(func.count()).select_from(AttemptRow)).one()


def _require_unused(session: Session, name: str) -> None:
    """Starter motifs and a first token are only what starting a server leaves."""
    own = col(VersionRow.body)["provenance", "origin"].as_string().is_distinct_from("starter")
    taught = select(VersionRow.motif).where(own | (VersionRow.reporter != "local"))
    for query in (select(TaskRow.id), select(FoundRow.id), select(FactRow.subject), taught):
        if session.connection().execute(query.limit(1)).first():
            raise InputError(
                f"{name} already holds a memory, and nothing was changed. Name a new database, "
                "or merge the two with `memkernel export` and `memkernel ingest`."
            )


def _copy(source: Database, target: Session) -> None:
    tables, writer = Row.metadata.sorted_tables, target.connection()
    for table in reversed(tables):
        writer.execute(delete(table))
    with source.read() as session:
        for table in tables:
            query = table.select().order_by(*_referred_first(table))
            rows = session.connection().execute(query, execution_options={"yield_per": _PAGE})
            for page in rows.mappings().partitions():
                writer.execute(insert(table), list(map(dict, page)))
    # From here on they are two stores, which must not share an index.
    writer.execute(update(ClockRow).values(id=secrets.token_hex(8)))


def _referred_first(table: Table) -> list[Any]:
    if "parent" in table.c:
        return [table.c.seq]
    return [table.c.merged_into.is_not(None), table.c.seq] if "merged_into" in table.c else []
