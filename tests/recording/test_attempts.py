import pytest

from memkernel import InputError, NotFoundError
from memkernel.records import Evidence, Result, Speedup
from tests.builders import CPU, SOFTMAX, bare, child, draft, measurement


def test_an_attempt_comes_back_as_it_was_reported(memory):
    report = draft(params={"TILE": 8, "FAST": True, "ORDER": "row"}, run="r-1")
    attempt = memory.record(report, reporter="ann")
    assert memory.attempt(attempt.id) == memory.attempt(attempt.id[:6]) == attempt
    assert (attempt.trust, attempt.reporter, attempt.stage) == ("verified", "ann", "draft")
    assert all(getattr(attempt, name) == value for name, value in report if name != "stage")
    assert memory.record(bare()).trust == "reported"


def test_the_stage_follows_from_the_parent(memory):
    broken = memory.record(bare(verdict="compile_error"))
    repaired = memory.record(bare(parent=broken.id))
    assert (repaired.stage, memory.record(bare(parent=repaired.id)).stage) == ("repair", "refine")


def test_a_key_makes_a_retry_harmless(memory):
    report = child(memory.record(draft()), 2, "c-threads", key="k")
    first = memory.record(report)
    assert memory.record(report) == first
    assert memory.evidence("c-threads").wins == 1
    with pytest.raises(InputError, match=first.id):
        memory.record(report.model_copy(update={"source": "other"}))
    assert memory.record(report, reporter="someone else").id != first.id


# Not hex, so no prefix of a random id.
@pytest.mark.parametrize("field", [{"parent": "a-x"}, {"suggestion": "s-x"}, {"applied": ["%"]}])
def test_an_unknown_id_writes_nothing(memory, field):
    with pytest.raises(NotFoundError):
        memory.record(bare(**field))
    assert memory.attempts() == []


def test_an_ambiguous_prefix(memory):
    memory.record(bare())
    memory.record(bare())
    with pytest.raises(InputError, match="Several ids"):
        memory.retract("a-")


def test_listing(memory):
    root = memory.record(draft(run="r-1"))
    win = memory.record(child(root, 2, "c-threads", run="r-1"))
    other = memory.record(bare(task={"name": "relu"}, verdict="timeout"))
    memory.retract(memory.record(bare()).id)
    assert memory.attempts() == [other, win, root]
    assert memory.attempts(limit=1, offset=1) == memory.attempts(motif="c-threads") == [win]
    assert memory.attempts(task="softmax") == memory.attempts(run="r-1") == [win, root]
    assert memory.attempts(verdict="timeout") == [other]


def test_only_like_timings_are_divided(memory):
    parent = memory.record(bare(latency_ms=10))

    def gain(reporter="local", **fields):
        report = bare(parent=parent.id, latency_ms=5, **fields)
        return memory.record(report, reporter=reporter).speedup.parent

    assert gain() == gain(hardware=CPU.upper()) == 2
    assert gain(reporter="someone else") is None
    assert gain(hardware="H100") is None
    assert gain(task=SOFTMAX.model_copy(update={"shapes": ((8, 8),)})) is None
    assert gain(measurement=measurement()) is None


def test_retracting_a_parent_takes_back_what_was_divided_by_it(memory):
    parent = memory.record(bare(latency_ms=1000))
    attempt = memory.record(bare(parent=parent.id, latency_ms=1, applied=["c-threads"]))
    assert memory.retract(parent.id, "microseconds").retracted
    assert memory.attempt(attempt.id).speedup.parent is None
    assert memory.evidence("c-threads") == Evidence()


def test_a_confirmed_attempt_keeps_its_comparison_with_its_parent(memory):
    best = memory.record(child(memory.record(draft()), 2, "c-threads"))
    again = measurement(9).model_copy(update={"checks": ("all",)})
    speedup = Speedup(eager=3, compile=1.5)
    result = Result(
        verdict="passed", hardware=CPU, latency_ms=6, speedup=speedup, measurement=again
    )
    confirmed = memory.confirm(best.id, result)
    assert confirmed == memory.attempt(best.id)
    assert (confirmed.latency_ms, confirmed.measurement.checks) == (6, ("all",))
    assert confirmed.speedup == Speedup(parent=2, eager=3, compile=1.5)
    assert confirmed.measurement.against["parent"] == best.measurement.against["parent"]
    assert memory.evidence("c-threads") == Evidence(wins=1, tasks=1)
    with pytest.raises(InputError, match="not H100"):
        memory.confirm(best.id, result.model_copy(update={"hardware": "H100"}))


def test_an_attempt_that_fails_its_confirmation_is_a_failure(memory):
    best = memory.record(child(memory.record(draft()), 2, "c-threads"))
    result = Result(
        verdict="incorrect", hardware=CPU, reason="odd sizes", measurement=measurement()
    )
    failed = memory.confirm(best.id, result)
    assert (failed.verdict, failed.latency_ms, failed.speedup) == ("incorrect", None, Speedup())
    assert memory.evidence("c-threads") == Evidence(losses=1, tasks=1)
    assert memory.attempts(verdict="incorrect") == [failed]
