"""Runs a statement that SQLAlchemy compiled once straight on SQLite's driver.

Recording an attempt takes some twenty small statements. SQLite runs each in a fifth of the time
that SQLAlchemy spends around it.
"""

import sqlite3
from collections import namedtuple
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Dialect

from memkernel.store.tables import Json


class Prepared:
    def __init__(self, statement: Any, dialect: Dialect, given: tuple[str, ...]) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=given)
        self._sql, self._constants = compiled.string, compiled.params
        self._defaults = {column.key: column.default for column in compiled.insert_prefetch}
        self._binds = [
            (name, compiled.binds[name].type.dialect_impl(dialect).bind_processor(dialect))
            for name in compiled.positiontup
        ]
        columns = statement.selected_columns if statement.is_select else {}
        readers = (c.type.dialect_impl(dialect).result_processor(dialect, None) for c in columns)
        self._readers = [(place, read) for place, read in enumerate(readers) if read]
        self._row: Any = namedtuple("Row", list(columns.keys()), rename=True)  # type: ignore[misc]

    def run(self, connection: sqlite3.Connection, rows: Sequence[Json]) -> list[Any]:
        if len(rows) > 1:
            connection.executemany(self._sql, map(self._values, rows))
            return []
        return list(map(self._read, connection.execute(self._sql, self._values(rows[0]))))

    def _values(self, given: Json) -> list[Any]:
        values = self._constants | given
        for name, default in self._defaults.items():
            values[name] = default.arg(None) if default.is_callable else default.arg
        return [write(values[name]) if write else values[name] for name, write in self._binds]

    def _read(self, row: tuple[Any, ...]) -> Any:
        values = list(row)
        for place, read in self._readers:
            values[place] = read(values[place])
        return self._row._make(values)


prepared = lru_cache(maxsize=1024)(Prepared)
