import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memkernel.learning import regression
from memkernel.learning.regression import FEATURE_UNIT, UNIT, Posterior, Query, Statistics

quick = settings(derandomize=True, database=None, deadline=None, max_examples=30)
SOME = ["bias", "bound:memory", "bound:latency", "op:sum", "op:\0"]
KINDS = frozenset({"bias", "bound", "op"})
features = st.dictionaries(st.sampled_from(SOME), st.integers(-300, 300))
observations = st.lists(
    st.tuples(features, st.integers(1, 1500), st.integers(-1500, 3000)), max_size=8
)
EMPTY = Statistics().plus([])


def total(observed, start=EMPTY, sign=1):
    for x, weight, target in observed:
        start = start.plus([(x, sign * weight, target)])
    return start


def dense(x):
    return np.array([x.get(name, 0) for name in SOME]) / FEATURE_UNIT


@quick
@given(observations, observations)
def test_order_is_irrelevant_and_removal_is_exact(kept, removed):
    both = total(kept + removed)
    assert both == total((kept + removed)[::-1]) == EMPTY.plus(kept + removed)
    assert total(removed, both, sign=-1) == total(kept)


@quick
@given(observations, observations, features)
def test_the_mean_is_that_of_ridge_regression(added, waiting, query):
    precision, moment = np.eye(len(SOME)), np.zeros(len(SOME))
    for x, weight, target in added + waiting:
        precision += weight / UNIT * np.outer(dense(x), dense(x))
        moment += weight / UNIT * target / UNIT * dense(x)
    forecast = Posterior(total(added), waiting).predict(Query(query, KINDS))
    assert forecast.mean == pytest.approx(dense(query) @ np.linalg.solve(precision, moment))
    assert forecast == Posterior(total(added + waiting)).predict(Query(query, KINDS))
    assert forecast.deviation > 0


def test_statistics_do_not_grow_with_observations():
    one = [({"bias": 100, "op:sum": 50}, 1000, 300)]
    assert len(total(one * 200).sums) == len(total(one).sums)


def test_past_the_limit_the_features_with_least_evidence_count_as_unseen(monkeypatch):
    monkeypatch.setattr(regression, "MOST_SOLVED", 2)
    common = [({"op:a": 100}, 9000, 1000), ({"op:b": 100}, 9000, -1000)]
    rare = [({f"op:{n}": 100}, 1000, 500) for n in range(300)]
    posterior = Posterior(EMPTY.plus(rare), common)
    means = [posterior.predict(Query({f"op:{op}": 100}, KINDS)).mean for op in ("a", "b", 7)]
    assert means == pytest.approx([0.9, -0.9, 0])
