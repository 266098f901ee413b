"""Speed as a function of params, fitted to a few hundred steps from one config to another.

This is Bayesian linear regression in its dual form, a Gaussian process. The features are each
param's value, all combinations of values and the config itself, crossed with hardware and task.
There are too many to list, so only their inner products, in `covariance.py`, are computed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memkernel.learning import constants
from memkernel.learning.covariance import Place, covariance, distances, numbered, similarity
from memkernel.learning.improvement import expected_gain
from memkernel.learning.regression import Floats, Integers
from memkernel.records import Z80, Params, Q

_UNKNOWN_LEVEL = 100.0  # The variance of a series' log latency, which is only an offset.
_ORIGINS = 200  # With no parent, gains are over the average of at most so many candidates.


class Step(NamedTuple):
    place: Place
    reporter: str
    series: str | None  # If set, `gain` is minus a log latency, to compare only within the series.
    old: Params | None
    new: Params
    gain: float | None  # The log speedup; None if it was not timed.
    variance: float
    valid: bool


def forecast(
    steps: Sequence[Step], place: Place, parent: Params, candidates: Sequence[Params]
) -> list[tuple[float, Q]]:
    """Each candidate's promise, and its gain over the parent or else the average candidate."""
    configs: dict[object, tuple[int, Params]] = {}
    places = {place: 0}

    def number(params: Params) -> int:
        return configs.setdefault(tuple(params.items()), (len(configs), params))[0]

    rows = [(places.setdefault(s.place, len(places)), s.old or s.new, s.new) for s in steps]
    table = np.array([(p, number(a), number(b)) for p, a, b in rows], np.int64).reshape(-1, 3)
    seen = [params for _, params in configs.values()]
    asked = [*candidates, parent] if parent else candidates
    origin = slice(-1, None) if parent else slice(0, None, len(asked) // _ORIGINS + 1)
    columns = np.r_[: len(seen), len(seen) + np.arange(len(asked))[origin]]
    apart, width = distances([*seen, *asked], columns)
    apart, own = apart[:, : len(seen)], covariance(apart[len(seen) :, len(seen) :], width)
    prior, kin = covariance(apart, width), similarity(list(places))
    timed = np.array([step.gain is not None for step in steps], np.bool_)
    fit = _Fit([s for s in steps if s.gain is not None], table[timed], prior[: len(seen)], kin)

    here = fit.across(prior) * kin[0, fit.place]
    base = here[len(seen) :][origin].mean(axis=0)
    lag = max(fit.best[0] - float(base @ fit.linear), 0) if timed.any() else 0
    here -= base
    gaps, mean = np.split(here @ fit.weights, [len(seen)])
    variance = covariance(np.zeros(1), width) - 2 * own.mean(axis=1) + own[origin].mean()
    explained = np.square(here[len(seen) :] @ fit.root.T).sum(axis=1)
    deviation = np.sqrt(np.maximum(variance * kin[0, 0] - explained, 0) + constants.LEAST_NOISE**2)
    ahead = _ahead(gaps, apart[len(seen) :]) if parent and seen else np.zeros(len(asked))
    valid = _validity(steps, table, apart[len(seen) :], kin)
    widths = constants.PARAM_EXPLORATION * deviation
    promise = valid * list(map(expected_gain, mean.tolist(), widths.tolist(), ahead.tolist()))
    reach = Z80 * fit.spread(kin[0, fit.place] / kin[0, 0]) * deviation
    logs = (_expand(lag, mean + step).tolist() for step in (-reach, 0, reach))
    found = zip(promise.round(8).tolist(), *logs, valid.tolist(), strict=True)
    return [(score, Q.of_logs(*rest)) for score, *rest in found][: len(candidates)]


class _Fit:
    """A reporter whose results the others contradict is taken to be that much noisier."""

    def __init__(self, steps: Sequence[Step], table: Integers, prior: Floats, kin: Floats) -> None:
        self.place, self._old, self._new = table.T
        self._paired = paired = np.array([step.series is None for step in steps], np.bool_)
        gains = np.array([step.gain for step in steps], float)
        with_steps = self.across(prior)
        gram = self.across(with_steps.T.copy()) * kin[self.place][:, self.place]
        if not paired.all():
            series = numbered([(step.place, step.reporter, step.series) for step in steps])
            gram += _UNKNOWN_LEVEL * ((series[:, None] == series) & ~paired)
            gains -= _means(series, gains) * ~paired
        reporters = numbered([step.reporter for step in steps])
        noise = np.array([step.variance for step in steps])
        doubt = np.full(len(steps), constants.REPORTER_NOISE**2 * reporters.any())
        for _ in range(constants.FITTING_ROUNDS if reporters.any() else 1):
            self.root = np.linalg.inv(np.linalg.cholesky(gram + np.diag(noise + doubt)))
            self.linear = self.root.T @ (self.root @ gains)
            speeds = with_steps @ (self.linear * kin[:, self.place]).T  # By config and place.
            self.best = speeds.max(axis=0, initial=-math.inf)
            lags = self.best[self.place] - speeds[self._old, self.place]
            behind = lags - np.where(paired, gains, self.linear * (noise + doubt))
            targets = _compress(lags) * paired - _compress(behind)
            self.weights = self.root.T @ (self.root @ targets)
            # How far each step is from what all the others say of it, and how far it should be.
            expected = 1 / np.einsum("ij,ij->j", self.root, self.root)
            errors = self.weights * expected
            self._surprise = np.abs(errors) / np.sqrt(expected)
            self._telling = paired * noise / (noise + doubt)
            compared, usual = expected < _UNKNOWN_LEVEL, expected - doubt
            excess = _means(reporters, (errors**2 - usual) * compared)
            whole = _means(reporters, (self.linear * expected) ** 2 * compared)
            odd = _oddness(reporters, np.abs(errors) / np.sqrt(usual), compared)
            doubt = np.maximum(excess, odd * whole)

    def across(self, prior: Floats) -> Floats:
        """From covariances with configs to covariances with steps."""
        return np.asarray(prior.take(self._new, 1) - prior.take(self._old, 1) * self._paired)

    def spread(self, nearness: Floats) -> float:
        """How large errors near this place have been, as a share of what the prior expects."""
        weights = nearness**8 * self._telling
        total = (
            constants.ERROR_SHARE * constants.ERROR_SHARE_WEIGHT
            + weights @ self._surprise * math.sqrt(math.pi / 2)
        )
        return float(total / (constants.ERROR_SHARE_WEIGHT + weights.sum()))


def _oddness(reporters: Integers, surprise: Floats, compared: NDArray[np.bool_]) -> Floats:
    """How far each reporter's errors stand out from those of the others, from 0 to 1."""
    if not compared.any():
        return np.zeros(len(reporters))
    totals, counts = (np.bincount(reporters, part) for part in (surprise * compared, compared))
    usual = max(float(np.median(totals[counts > 0] / counts[counts > 0])), 0.05)
    times = (totals / usual + 2) / (counts + 2)  # A few steps prove little.
    return np.asarray(np.interp(times, constants.ODD_REPORTER, (0, 1))[reporters])


def _ahead(gaps: Floats, apart: Floats) -> Floats:
    """What a step is worth beyond its own gain. The parent is the last row of `apart`."""
    leaders = np.argsort(-gaps.round(8), kind="stable")[: constants.LEADERS]
    way = apart[:, leaders]
    progress = (way[-1] - way) / np.maximum(way[-1], 1)
    return np.asarray(
        constants.LEADER_SHARE * (progress * np.maximum(gaps[leaders], 0)).mean(axis=1)
    )


def _validity(steps: Sequence[Step], table: Integers, apart: Floats, kin: Floats) -> Floats:
    """The chance that each candidate works, judged by the steps that arrived at configs near it."""
    place, _, new = table.T
    weights = np.exp(-constants.VALIDITY_FADE * apart.take(new, axis=1)) * kin[0, place] ** 2
    valid = weights @ np.array([step.valid for step in steps], float)
    chance: Floats = (valid + constants.USUALLY_VALID * constants.VALIDITY_PRIOR_WEIGHT) / (
        weights.sum(axis=1) + constants.VALIDITY_PRIOR_WEIGHT
    )
    return chance.clip(0.02, 0.99)


def _means(groups: Integers, values: Floats) -> Floats:
    """For each value, the mean of its group."""
    return np.asarray((np.bincount(groups, values) / np.bincount(groups))[groups])


def _compress(lag: Floats | float) -> Floats:
    return np.asarray(constants.LAG_KNEE * np.arcsinh(lag / constants.LAG_KNEE))


def _expand(lag: float, gain: Floats) -> Floats:
    return np.asarray(
        lag
        - constants.LAG_KNEE * np.sinh(((_compress(lag) - gain) / constants.LAG_KNEE).clip(-3, 4))
    )
