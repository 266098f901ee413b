import pytest

from memkernel import phrases
from tests.builders import child, draft, measurement


@pytest.mark.parametrize(
    ("wall_ms", "clock", "marked"),
    [(None, "wall", False), (30, "device", False), (30, "wall", True)],
)
def test_a_ratio_names_its_clock_where_that_is_not_the_latencys(memory, wall_ms, clock, marked):
    measured = measurement(0.5)
    against = {"parent": measured.against["parent"].model_copy(update={"clock": clock})}
    measured = measured.model_copy(update={"wall_ms": wall_ms, "against": against})
    attempt = memory.record(child(memory.record(draft()), 0.5, measurement=measured))
    assert phrases.ratio(attempt, "parent") == ("0.50x", "bad", "wall" * marked)
    assert ("in wall time" in phrases.comparison(attempt, "parent").text) == marked
