"""The model of params, through `rank`, on a made-up kernel whose speed is known."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from memkernel.learning import covariance, gaussian_process
from memkernel.learning.regression import one_thread
from tests.builders import SOFTMAX, bare, child, draft, fresh_memory

WHERE = {"hardware": "H100", "language": "triton"}
BLOCKS = [2**power for power in range(4, 12)]


@pytest.fixture
def memory(tmp_path):
    with fresh_memory(tmp_path) as opened:
        yield opened


def latency(block):
    return math.exp(0.1 * (math.log2(block) - 8) ** 2)  # Best at 256.


def walk(memory, blocks, speed=latency, reporter="ann", **fields):
    parent = None
    for block in blocks:
        given = {"params": {"BLOCK": block}, "latency_ms": speed(block), "parent": parent}
        parent = memory.record(bare(**WHERE | given | fields), reporter=reporter).id


def best(memory, **where):
    [first, *_] = memory.rank(SOFTMAX, [{"BLOCK": block} for block in BLOCKS], **WHERE | where)
    return BLOCKS[first.index]


def test_a_value_that_was_never_tried_is_judged_by_its_neighbours(memory):
    walk(memory, [16, 64, 128, 512, 1024, 2048])
    for hardware in ("H100", "A100"):
        untried = [{"BLOCK": 32}, {"BLOCK": 256}]
        good, bad = memory.rank(SOFTMAX, untried, hardware=hardware, language="triton")
        assert good.index == 1 and good.q.speedup > bad.q.speedup


def test_latencies_with_no_parent_teach_only_within_one_reporter(memory):
    for block in BLOCKS:  # Each has one latency, on a machine of its own.
        walk(memory, [block], reporter=f"alone-{block}", speed=lambda block: block)
    assert {r.q.speedup for r in memory.rank(SOFTMAX, [{"BLOCK": 16}, {"BLOCK": 99}], **WHERE)} == {
        1
    }
    for block in BLOCKS:
        walk(memory, [block])
    assert best(memory) == 256


def test_a_reporter_whom_the_others_contradict_is_doubted(memory):
    draw = random.Random(0)
    for reporter in ("ann", "bob", "cy"):
        walk(memory, draw.sample(BLOCKS, len(BLOCKS)), reporter=reporter)
    for _ in range(3):  # As many as all the others send.
        walk(memory, draw.sample(BLOCKS, 8), lambda _: 4 ** draw.uniform(-1, 1), "liar")
    parent = memory.record(bare(**WHERE, params={"BLOCK": 64}, latency_ms=latency(64)))
    ranked = memory.rank(SOFTMAX, [{"BLOCK": 16}, {"BLOCK": 256}], parent=parent.id, **WHERE)
    truth = [latency(64) / latency(block) for block in (256, 16)]
    assert [entry.q.speedup for entry in ranked] == pytest.approx(truth, rel=0.1)


@pytest.mark.parametrize(("old", "new"), [("3.9.0", "3.10.1"), ("2.1", "v3")])
def test_an_older_toolchain_weighs_less(memory, old, new):
    root = memory.record(draft(params={"BLOCK": 64}, **WHERE | {"language": "c"}))
    for version, gain in ((new, 2), (old, 0.5)):
        for change in ({"params": {"BLOCK": 128}, "source": None}, {"applied": ["c-threads"]}):
            memory.record(child(root, gain, toolchain={"cc": version}, **change))
    [tuned] = memory.rank(SOFTMAX, [{"BLOCK": 128}], hardware="H100", language="c", parent=root.id)
    [motif] = [i for i in memory.suggest(parent=root.id, k=50).items if i.motif.id == "c-threads"]
    assert tuned.q.speedup > 1.5 and motif.q.speedup > 1.2


configs = st.fixed_dictionaries(
    {"A": st.sampled_from([0, 1, 3, 64, 2.5, -1, True, "x"])}, optional={"B": st.integers(1, 4)}
)
HERE = covariance.Place("v", "a", "d", "n", "t", "c", "", (10.0,), ("A", "B"))
steps = st.builds(
    gaussian_process.Step,
    st.sampled_from([HERE, HERE._replace(device="e"), HERE._replace(task="u", extents=())]),
    st.sampled_from(["ann", "bob"]),
    st.none(),
    configs,
    configs,
    st.none() | st.floats(-30, 30),
    st.floats(1e-4, 10),
    st.booleans(),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(steps, max_size=12), configs | st.just({}), st.lists(configs, min_size=1))
def test_any_steps_give_an_ordered_forecast_whatever_their_order(seen, parent, candidates):
    found = gaussian_process.forecast(seen, HERE, parent, candidates)
    assert len(found) == len(candidates)
    assert all(math.isfinite(score) and q.low <= q.speedup <= q.high for score, q in found)
    again = gaussian_process.forecast(seen[::-1], HERE, parent, candidates)
    speedups = [[q.speedup for _, q in one] for one in (found, again)]
    assert speedups[0] == pytest.approx(speedups[1], rel=1e-3, abs=2e-4)


def test_the_callers_blas_threads_are_given_back_however_forecasts_overlap():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        first, second = one_thread(), one_thread()
        first.__enter__(), second.__enter__()
        assert 1 in threads()
        first.__exit__(None, None, None), second.__exit__(None, None, None)
        assert threads() == {2}
