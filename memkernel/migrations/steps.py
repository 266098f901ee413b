"""The steps that revisions are written in. Released revisions use them, so keep what they make."""

from typing import Any, NamedTuple

import sqlalchemy as sa
from alembic import op

# Ordered by code point, as in SQLite, so that a sample by id is the same in either database.
TEXT = sa.String().with_variant(sa.String(collation="C"), "postgresql")
INT, BIG, FLOAT, BOOL = sa.Integer(), sa.BigInteger(), sa.Float(), sa.Boolean()
JSON, BYTES, TIME = sa.JSON(), sa.LargeBinary(), sa.DateTime(timezone=True)


class Column(NamedTuple):
    """For a column that is more than a type. `to` is the column that it refers to."""

    type: Any = TEXT
    null: bool = False
    unique: bool = False
    to: str | None = None


MAYBE, SEQ = Column(null=True), Column(BIG, unique=True)


def table(name: str, key: str, /, *more: Any, clustered: Any = False, **columns: Any) -> None:
    """`key` names the columns of the primary key, with spaces between them."""
    parts: list[Any] = [sa.PrimaryKeyConstraint(*key.split(), name=f"pk_{name}"), *more]
    for column, given in columns.items():
        type, null, unique, to = given if isinstance(given, Column) else Column(given)
        parts.append(sa.Column(column, type, nullable=null))
        if unique:
            parts.append(sa.UniqueConstraint(column, name=f"uq_{name}_{column}"))
        if to:
            parts.append(sa.ForeignKeyConstraint([column], [to], name=f"fk_{name}_{column}"))
    op.create_table(name, *parts, sqlite_with_rowid=not clustered)


def indexes(name: str, *each: str, **options: Any) -> None:
    """Each index names its columns, with spaces between them."""
    for columns in map(str.split, each):
        op.create_index("_".join(["ix", name, *columns]), name, columns, **options)
