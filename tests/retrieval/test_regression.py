import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memkernel.retrieval.regression import FEATURE_UNIT, SLOTS, UNIT, Posterior, Query, add_all

quick = settings(derandomize=True, database=None, deadline=None, max_examples=30)
SOME = [0, 1, 2, 500, SLOTS - 1]
features = st.dictionaries(st.sampled_from(SOME), st.integers(-300, 300))
observations = st.lists(
    st.tuples(features, st.integers(1, 1500), st.integers(-1500, 3000)), max_size=8
)


def total(observed, start=b"", sign=1):
    for x, weight, target in observed:
        start = add_all(start, [(x, sign * weight, target)])
    return start


def dense(x):
    return np.array([x.get(slot, 0) for slot in SOME]) / FEATURE_UNIT


@quick
@given(observations, observations)
def test_order_is_irrelevant_and_removal_is_exact(kept, removed):
    both = total(kept + removed)
    assert both == total((kept + removed)[::-1])
    assert total(removed, both, sign=-1) == total(kept)


@quick
@given(observations, features)
def test_the_mean_is_that_of_ridge_regression(observed, query):
    precision, moment = np.eye(len(SOME)), np.zeros(len(SOME))
    for x, weight, target in observed:
        precision += weight / UNIT * np.outer(dense(x), dense(x))
        moment += weight / UNIT * target / UNIT * dense(x)
    forecast = Posterior(total(observed)).predict(Query.of(query))
    assert forecast.mean == pytest.approx(dense(query) @ np.linalg.solve(precision, moment))
    assert forecast.deviation > 0


def test_statistics_do_not_grow_with_observations():
    one = [({0: 100, 7: 50}, 1000, 300)]
    assert len(total(one * 200)) == len(total(one))
