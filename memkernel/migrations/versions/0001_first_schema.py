"""The first schema."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None
# Ordered by code point, as in SQLite, so that a sample by id is the same in either database.
TEXT = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "block_terms",
        sa.Column("block", TEXT, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("terms", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("block", "seq", name="pk_block_terms"),
    )
    op.create_table(
        "blocks",
        sa.Column("name", TEXT, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("statistics", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_blocks"),
    )
    op.create_table(
        "clock",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_clock"),
    )
    op.create_table(
        "descriptions",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("partition", TEXT, nullable=False),
        sa.Column("text", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_descriptions"),
        sa.UniqueConstraint("seq", name="uq_descriptions_seq"),
    )
    op.create_table(
        "facts",
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("reporter", TEXT, nullable=False),
        sa.Column("subject", TEXT, nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_facts"),
    )
    op.create_index("ix_facts_subject", "facts", ["subject"])
    op.create_table(
        "jobs",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("reporter", TEXT, nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("worker", TEXT, nullable=True),
        sa.Column("heartbeat", sa.DateTime(timezone=True), nullable=True),
        sa.Column("request", sa.JSON(), nullable=False),
        sa.Column("progress", sa.JSON(), nullable=False),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
    )
    op.create_index("ix_jobs_status", "jobs", ["status"])
    op.create_table(
        "kernels",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("language", TEXT, nullable=False),
        sa.Column("source", TEXT, nullable=True),
        sa.Column("params", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_kernels"),
    )
    op.create_table(
        "found_kernels",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("techniques", TEXT, nullable=False),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_found_kernels"),
        sa.UniqueConstraint("seq", name="uq_found_kernels_seq"),
    )
    op.create_table(
        "observation_groups",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("block", TEXT, nullable=True),
        sa.Column("features", sa.JSON(), nullable=False),
        sa.Column("marks", sa.JSON(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("weight", sa.BigInteger(), nullable=False),
        sa.Column("weighted_target", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_observation_groups"),
    )
    op.create_table(
        "group_marks",
        sa.Column("mark", sa.BigInteger(), nullable=False),
        sa.Column("group", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("mark", "group", name="pk_group_marks"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "settings",
        sa.Column("name", TEXT, nullable=False),
        sa.Column("value", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_settings"),
    )
    op.create_table(
        "sources",
        sa.Column("location", TEXT, nullable=False),
        sa.Column("part", TEXT, nullable=False),
        sa.Column("cursor", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("location", "part", name="pk_sources"),
    )
    op.create_table(
        "suggestions",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("reporter", TEXT, nullable=False),
        sa.Column("question", sa.JSON(), nullable=False),
        sa.Column("shown", sa.JSON(), nullable=False),
        sa.Column("passed_over", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_suggestions"),
    )
    op.create_table(
        "tokens",
        sa.Column("name", TEXT, nullable=False),
        sa.Column("hash", TEXT, nullable=False),
        sa.Column("role", TEXT, nullable=False),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("name", name="pk_tokens"),
        sa.UniqueConstraint("hash", name="uq_tokens_hash"),
    )
    op.create_table(
        "motifs",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("language", TEXT, nullable=False),
        sa.Column("technique", TEXT, nullable=False),
        sa.Column("origin", TEXT, nullable=False),
        sa.Column("description", sa.BigInteger(), nullable=False),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.Column("wins", sa.Integer(), nullable=False),
        sa.Column("sightings", sa.Integer(), nullable=False),
        sa.Column("seen_with", sa.JSON(), nullable=False),
        sa.Column("retracted", sa.Boolean(), nullable=False),
        sa.Column("withdrawn", sa.Boolean(), nullable=False),
        sa.Column("essence", TEXT, nullable=True),
        sa.Column("merged_into", TEXT, nullable=True),
        sa.Column("lent", sa.JSON(), nullable=False),
        sa.Column("changes", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["description"], ["descriptions.seq"], name="fk_motifs_description"
        ),
        sa.ForeignKeyConstraint(["merged_into"], ["motifs.id"], name="fk_motifs_merged_into"),
        sa.PrimaryKeyConstraint("id", name="pk_motifs"),
        sa.UniqueConstraint("seq", name="uq_motifs_seq"),
    )
    op.create_index("ix_motifs_description", "motifs", ["description"])
    op.create_index("ix_motifs_essence", "motifs", ["essence"])
    merged = sa.text("merged_into IS NOT NULL")
    op.create_index(
        "ix_motifs_merged_into",
        "motifs",
        ["merged_into"],
        sqlite_where=merged,
        postgresql_where=merged,
    )
    op.create_index("ix_motifs_origin", "motifs", ["origin"])
    op.create_index("ix_motifs_technique", "motifs", ["technique"])
    op.create_index("ix_motifs_sightings", "motifs", ["sightings"])
    op.create_index("ix_motifs_wins", "motifs", ["wins"])
    op.create_table(
        "tasks",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("structure", TEXT, nullable=True),
        sa.Column("description", sa.BigInteger(), nullable=False),
        sa.Column("ops", TEXT, nullable=True),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["description"], ["descriptions.seq"], name="fk_tasks_description"),
        sa.PrimaryKeyConstraint("id", name="pk_tasks"),
    )
    op.create_index("ix_tasks_description", "tasks", ["description"])
    op.create_index("ix_tasks_name", "tasks", ["name"])
    op.create_index("ix_tasks_ops", "tasks", ["ops"])
    op.create_index("ix_tasks_structure", "tasks", ["structure"])
    op.create_table(
        "vectors",
        sa.Column("model", TEXT, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["seq"], ["descriptions.seq"], name="fk_vectors_seq"),
        sa.PrimaryKeyConstraint("model", "seq", name="pk_vectors"),
    )
    op.create_table(
        "attempts",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("reporter", TEXT, nullable=False),
        sa.Column("key", TEXT, nullable=True),
        sa.Column("run", TEXT, nullable=True),
        sa.Column("task", TEXT, nullable=False),
        sa.Column("kernel", TEXT, nullable=False),
        sa.Column("parent", TEXT, nullable=True),
        sa.Column("suggestion", TEXT, nullable=True),
        sa.Column("language", TEXT, nullable=False),
        sa.Column("stage", TEXT, nullable=False),
        sa.Column("device", TEXT, nullable=False),
        sa.Column("reported_trust", TEXT, nullable=False),
        sa.Column("report", sa.JSON(), nullable=False),
        sa.Column("comparable", sa.Boolean(), nullable=False),
        sa.Column("standing", sa.JSON(), nullable=False),
        sa.Column("verdict", TEXT, nullable=False),
        sa.Column("trust", TEXT, nullable=False),
        sa.Column("latency_ms", sa.Float(), nullable=True),
        sa.Column("outcome", TEXT, nullable=True),
        sa.Column("setback", sa.Boolean(), nullable=False),
        sa.Column("retracted", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["kernel"], ["kernels.id"], name="fk_attempts_kernel"),
        sa.ForeignKeyConstraint(["parent"], ["attempts.id"], name="fk_attempts_parent"),
        sa.ForeignKeyConstraint(["suggestion"], ["suggestions.id"], name="fk_attempts_suggestion"),
        sa.ForeignKeyConstraint(["task"], ["tasks.id"], name="fk_attempts_task"),
        sa.PrimaryKeyConstraint("id", name="pk_attempts"),
        sa.UniqueConstraint("reporter", "key", name="uq_attempts_reporter_key"),
        sa.UniqueConstraint("seq", name="uq_attempts_seq"),
    )
    op.create_index(
        "ix_attempts_kernel_task_verdict_device_trust",
        "attempts",
        ["kernel", "task", "verdict", "device", "trust"],
    )
    op.create_index("ix_attempts_parent", "attempts", ["parent"])
    op.create_index("ix_attempts_run", "attempts", ["run"])
    op.create_index("ix_attempts_task_setback_seq", "attempts", ["task", "setback", "seq"])
    op.create_index(
        "ix_attempts_task_verdict_device_trust_latency_ms",
        "attempts",
        ["task", "verdict", "device", "trust", "latency_ms"],
    )
    op.create_table(
        "motif_versions",
        sa.Column("motif", TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("reporter", TEXT, nullable=False),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["motif"], ["motifs.id"], name="fk_motif_versions_motif"),
        sa.PrimaryKeyConstraint("motif", "version", name="pk_motif_versions"),
    )
    op.create_table(
        "tallies",
        sa.Column("motif", TEXT, nullable=False),
        sa.Column("finding", TEXT, nullable=False),
        sa.Column("task", TEXT, nullable=False),
        sa.Column("device", TEXT, nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["task"], ["tasks.id"], name="fk_tallies_task"),
        sa.PrimaryKeyConstraint("motif", "finding", "task", "device", name="pk_tallies"),
    )
    op.create_table(
        "totals",
        sa.Column("motif", TEXT, nullable=False),
        sa.Column("finding", TEXT, nullable=False),
        sa.Column("hardware", TEXT, nullable=False),
        sa.Column("family", TEXT, nullable=False),
        sa.Column("bound", TEXT, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint(
            "motif", "finding", "hardware", "family", "bound", name="pk_totals"
        ),
    )
    op.create_table(
        "credits",
        sa.Column("attempt", TEXT, nullable=False),
        sa.Column("motif", TEXT, nullable=False),
        sa.Column("finding", TEXT, nullable=False),
        sa.Column("named", sa.JSON(), nullable=False),
        sa.Column("bound", TEXT, nullable=False),
        sa.ForeignKeyConstraint(["attempt"], ["attempts.id"], name="fk_credits_attempt"),
        sa.PrimaryKeyConstraint("attempt", "motif", name="pk_credits"),
    )
    op.create_index("ix_credits_motif", "credits", ["motif"])
    op.create_table(
        "examples",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("motif", TEXT, nullable=False),
        sa.Column("attempt", TEXT, nullable=True),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["attempt"], ["attempts.id"], name="fk_examples_attempt"),
        sa.ForeignKeyConstraint(["motif"], ["motifs.id"], name="fk_examples_motif"),
        sa.PrimaryKeyConstraint("id", name="pk_examples"),
    )
    op.create_index("ix_examples_attempt", "examples", ["attempt"])
    op.create_index("ix_examples_motif_seq", "examples", ["motif", "seq"])
    op.create_table(
        "observations",
        sa.Column("attempt", TEXT, nullable=False),
        sa.Column("group", TEXT, nullable=False),
        sa.Column("weight", sa.Integer(), nullable=False),
        sa.Column("target", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["attempt"], ["attempts.id"], name="fk_observations_attempt"),
        sa.ForeignKeyConstraint(["group"], ["observation_groups.id"], name="fk_observations_group"),
        sa.PrimaryKeyConstraint("attempt", "group", name="pk_observations"),
    )
    start = sa.text("INSERT INTO clock (id, seq) VALUES (:id, 0)")
    op.execute(start.bindparams(id=secrets.token_hex(8)))
