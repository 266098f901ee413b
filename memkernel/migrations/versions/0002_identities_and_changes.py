"""Adds identities, changes and projects, and empties what is derived so that it is rebuilt."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"
TEXT = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    # No table is rebuilt, since with foreign keys on, SQLite could delete rows that refer to it.
    for table in ("tasks", "found_kernels", "suggestions", "attempts", "motifs"):
        op.add_column(table, _project())
    for table in ("tokens", "jobs", "sources"):
        op.add_column(table, _project())
    _rename("tasks", "structure", "computation")
    _rename("motifs", "essence", "duplicate_key")
    op.alter_column("motifs", "changes", new_column_name="updates")
    op.add_column("tasks", sa.Column("key", TEXT, nullable=False, server_default=""))
    _index("tasks", "key")
    for name in ("task_key", "variant", "template"):
        op.add_column("attempts", sa.Column(name, TEXT, nullable=False, server_default=""))
    op.add_column("attempts", sa.Column("threads", sa.Integer()))
    op.add_column("attempts", sa.Column("code", TEXT))
    op.add_column("kernels", sa.Column("tags", sa.JSON(), nullable=False, server_default="[]"))
    op.drop_index("ix_attempts_task_verdict_device_trust_latency_ms")
    op.drop_index("ix_attempts_kernel_task_verdict_device_trust")
    op.drop_index("ix_attempts_task_setback_seq")
    _index("attempts", "task_key", "verdict", "variant", "trust", "latency_ms")
    _index("attempts", "code", "task_key", "verdict", "device", "trust")
    _index("attempts", "task_key", "setback", "seq")
    op.create_table(
        "changes",
        _project(),
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("attempt", TEXT, sa.ForeignKey("attempts.id")),
        sa.Column("body", sa.JSON(), nullable=False),
    )
    _index("changes", "attempt")
    _replace_values()
    op.execute("INSERT INTO settings (name, value) VALUES ('rebuild', 'due')")


def _replace_values() -> None:
    for table in ("observations", "group_marks", "observation_groups", "tallies", "totals"):
        op.drop_table(table)
    op.drop_table("blocks")
    op.execute("DELETE FROM block_terms")
    big, number = sa.BigInteger(), sa.Integer()
    counted = dict.fromkeys(("motif", "finding", "hardware", "family", "bound"), TEXT)
    _table("evidence", counted, number=number)
    _table("motif_tasks", {"motif": TEXT, "task_key": TEXT}, number=number)
    _table("group_scopes", {"scope": big, "group": TEXT})
    _table("observations", {"seq": big}, added=sa.JSON())
    _table("blocks", {"name": TEXT}, False, seq=big, features=sa.JSON(), sums=sa.LargeBinary())
    sums = {"size": number, "weight": big, "weighted_target": big}
    _table("observation_groups", {"id": TEXT}, False, features=sa.JSON(), scopes=sa.JSON(), **sums)
    op.add_column("observation_groups", sa.Column("block", TEXT))


def _project() -> sa.Column[str]:
    return sa.Column("project", TEXT, nullable=False, server_default="default")


def _rename(table: str, old: str, new: str) -> None:
    op.drop_index(f"ix_{table}_{old}")
    op.alter_column(table, old, new_column_name=new)
    _index(table, new)


def _index(table: str, *columns: str) -> None:
    op.create_index("_".join(["ix", table, *columns]), table, columns)


def _table(table: str, key: dict[str, Any], clustered: bool = True, **rest: Any) -> None:
    op.create_table(
        table,
        *(sa.Column(name, kind, nullable=False) for name, kind in (key | rest).items()),
        sa.PrimaryKeyConstraint(*key, name=f"pk_{table}"),
        sqlite_with_rowid=not clustered,
    )
