"""The first schema."""

import secrets

import sqlalchemy as sa
from alembic import op

from memkernel.migrations.steps import (
    BIG,
    BOOL,
    BYTES,
    FLOAT,
    INT,
    JSON,
    MAYBE,
    SEQ,
    TEXT,
    TIME,
    Column,
    indexes,
    table,
)

revision = "0001"
down_revision = None


def upgrade() -> None:
    _memory()
    _values()
    _service()
    start = sa.text("INSERT INTO clock (id, seq) VALUES (:id, 0)")
    op.execute(start.bindparams(id=secrets.token_hex(8)))


def _memory() -> None:
    signed = {"created": TIME, "reporter": TEXT}
    described = Column(BIG, to="descriptions.seq")
    motif, attempt = Column(to="motifs.id"), Column(null=True, to="attempts.id")
    table("clock", "id", id=TEXT, seq=BIG)
    table("settings", "name", name=TEXT, value=TEXT)
    table("descriptions", "id", id=TEXT, seq=SEQ, partition=TEXT, text=TEXT)
    table("vectors", "model seq", model=TEXT, seq=described, vector=BYTES)
    table(
        "tasks",
        "id",
        id=TEXT,
        seq=BIG,
        name=TEXT,
        structure=MAYBE,
        description=described,
        ops=MAYBE,
        body=JSON,
    )
    indexes("tasks", "description", "name", "ops", "structure")
    table("kernels", "id", id=TEXT, language=TEXT, source=MAYBE, params=JSON)
    table("found_kernels", "id", id=TEXT, seq=SEQ, techniques=TEXT, body=JSON)
    table("suggestions", "id", id=TEXT, **signed, question=JSON, shown=JSON, passed_over=JSON)
    table(
        "attempts",
        "id",
        sa.UniqueConstraint("reporter", "key", name="uq_attempts_reporter_key"),
        id=TEXT,
        seq=SEQ,
        **signed,
        key=MAYBE,
        run=MAYBE,
        task=Column(to="tasks.id"),
        kernel=Column(to="kernels.id"),
        parent=attempt,
        suggestion=Column(null=True, to="suggestions.id"),
        language=TEXT,
        stage=TEXT,
        device=TEXT,
        reported_trust=TEXT,
        report=JSON,
        comparable=BOOL,
        standing=JSON,
        verdict=TEXT,
        trust=TEXT,
        latency_ms=Column(FLOAT, null=True),
        outcome=MAYBE,
        setback=BOOL,
        retracted=BOOL,
    )
    indexes("attempts", "parent", "run", "task setback seq")
    indexes("attempts", "kernel task verdict device trust", "task verdict device trust latency_ms")
    table("facts", "seq", seq=BIG, **signed, subject=TEXT, kind=TEXT, body=JSON)
    indexes("facts", "subject")
    table(
        "motifs",
        "id",
        id=TEXT,
        seq=SEQ,
        version=INT,
        language=TEXT,
        technique=TEXT,
        origin=TEXT,
        description=described,
        body=JSON,
        wins=INT,
        sightings=INT,
        seen_with=JSON,
        retracted=BOOL,
        withdrawn=BOOL,
        essence=MAYBE,
        merged_into=Column(null=True, to="motifs.id"),
        lent=JSON,
        changes=INT,
    )
    indexes("motifs", "description", "essence", "origin", "technique", "sightings", "wins")
    merged = sa.text("merged_into IS NOT NULL")
    indexes("motifs", "merged_into", sqlite_where=merged, postgresql_where=merged)
    table("motif_versions", "motif version", motif=motif, version=INT, **signed, body=JSON)
    table("examples", "id", id=TEXT, seq=BIG, motif=motif, attempt=attempt, body=JSON)
    indexes("examples", "attempt", "motif seq")


def _values() -> None:
    attempt, found = Column(to="attempts.id"), {"motif": TEXT, "finding": TEXT}
    table("credits", "attempt motif", attempt=attempt, **found, named=JSON, bound=TEXT)
    indexes("credits", "motif")
    where = {"task": Column(to="tasks.id"), "device": TEXT}
    table("tallies", "motif finding task device", **found, **where, attempts=INT)
    where = {"hardware": TEXT, "family": TEXT, "bound": TEXT}
    table("totals", "motif finding hardware family bound", **found, **where, number=INT)
    table("blocks", "name", name=TEXT, seq=BIG, statistics=BYTES)
    table("block_terms", "block seq", block=TEXT, seq=BIG, terms=JSON)
    sums = {"size": INT, "weight": BIG, "weighted_target": BIG}
    table("observation_groups", "id", id=TEXT, block=MAYBE, features=JSON, marks=JSON, **sums)
    table("group_marks", "mark group", clustered=True, mark=BIG, group=TEXT)
    group = Column(to="observation_groups.id")
    table("observations", "attempt group", attempt=attempt, group=group, weight=INT, target=INT)


def _service() -> None:
    hash, until = Column(unique=True), Column(TIME, null=True)
    table("tokens", "name", name=TEXT, hash=hash, role=TEXT, created=TIME, revoked=until)
    table(
        "jobs",
        "id",
        id=TEXT,
        created=TIME,
        reporter=TEXT,
        kind=TEXT,
        status=TEXT,
        worker=MAYBE,
        heartbeat=until,
        request=JSON,
        progress=JSON,
        result=Column(JSON, null=True),
    )
    indexes("jobs", "status")
    table("sources", "location part", location=TEXT, part=TEXT, cursor=TEXT)
