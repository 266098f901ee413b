"""A batch leaves exactly what recording its attempts one by one would."""

import itertools
import random

import pytest
from sqlalchemy import event
from sqlmodel import select

from memkernel import InputError, Memory, NotFoundError, Task
from memkernel.learning import blocks
from memkernel.recording import arrivals
from memkernel.store.tables import GroupRow, Row
from tests.builders import (
    NARROWED,
    PLAIN,
    SOFTMAX,
    THREADED,
    bare,
    fresh_memory,
    measurement,
)


def history(count, suggestion=None):
    """Roots, wins, losses, failures, repairs, declared motifs, changes of params, and retries."""
    draw, reports = random.Random(0), []
    for number in range(count):
        parent = draw.choice(reports) if number % 10 else None
        passed, gain = draw.random() < 0.8, draw.choice([0.5, 1, 2])
        report = bare(
            task=parent.task if parent else draw.choice([SOFTMAX, Task(name="gemm")]),
            hardware=parent.hardware if parent else draw.choice(["EPYC 7763", "Graviton3"]),
            key=f"k{number}",
            parent_key=parent and parent.key,
            source=draw.choice([PLAIN, THREADED, NARROWED, None]),
            params={"TILE": draw.choice([8, 16, 64]), "UNROLL": draw.choice([1, 4])},
            applied=draw.choice([(), (), ("c-threads",), ("c-threads", "c-hoist")]),
            suggestion=draw.choice([None, suggestion]),
            verdict="passed" if passed else draw.choice(["compile_error", "unsupported"]),
            latency_ms=10 / gain if passed else None,
            measurement=draw.choice([None, measurement(gain if passed and parent else None)]),
        )
        reports += [report] * draw.choice([1, 1, 1, 2])
    return reports


def stored(memory):
    """Every table, less dates and seqs. A block is read with the terms that wait beside it."""
    with memory._database.read() as db:
        names = db.column(select(GroupRow.block).where(GroupRow.block > "").distinct())
        found = blocks.read(db, names)
        state = {"blocks": {name: added.plus(waiting) for name, (added, waiting) in found.items()}}
        for table in Row.metadata.sorted_tables:
            if table.name not in ("blocks", "block_terms", "clock"):
                counters = "seq", "created", "description", "updates"
                kept = [c for c in table.c if c.name not in counters]
                order = [table.c.seq] if "seq" in table.c and table.name != "descriptions" else []
                query = select(*kept).order_by(*order, *table.primary_key)
                state[table.name] = db.connection.execute(query).all()
    return state


def test_a_batch_stores_what_single_records_would(tmp_path, monkeypatch):
    with fresh_memory(tmp_path / "one") as memory:
        reports = history(120, memory.suggest(task=SOFTMAX, language="c").id)
    (tmp_path / "many").mkdir()
    (tmp_path / "many" / "memory.db").write_bytes((tmp_path / "one" / "memory.db").read_bytes())
    states = []
    for home, size in (("one", 1), ("many", 100)):
        ids = (f"a-{number:012}" for number in itertools.count())
        monkeypatch.setattr(arrivals, "new_id", lambda prefix, ids=ids: next(ids))
        with Memory(tmp_path / home) as memory:
            for start in range(0, len(reports), size):
                memory.record_all(reports[start : start + size])
            states.append(stored(memory))
    assert len(states[0]["attempts"]) == 120
    assert all(states[0][name] for name in ("examples", "evidence", "observations", "blocks"))
    for name, rows in states[0].items():
        assert states[1][name] == rows, name


def test_statements_do_not_grow_with_the_batch(memory):
    statements = []
    event.listen(
        memory._database.backend.engine, "before_cursor_execute", lambda *a: statements.append(1)
    )
    reports = [
        bare(key=f"k{n}", parent_key=f"k{n - 1}", params={"TILE": n}, latency_ms=1)
        if n
        else bare(key="k0")
        for n in range(300)
    ]
    assert len(memory.record_all(reports)) == 300
    assert len(statements) < 40


@pytest.mark.parametrize(
    ("last", "error"),
    [(bare(parent_key="nobody"), NotFoundError), (bare(key="a", latency_ms=2), InputError)],
)
def test_a_bad_report_leaves_nothing_of_its_batch(memory, last, error):
    with pytest.raises(error):
        memory.record_all([bare(key="a", latency_ms=1), last])
    assert memory.attempts() == []
