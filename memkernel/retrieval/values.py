"""The value model: what an attempt teaches, and what is forecast from that."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean

from sqlmodel import Session

from memkernel.knowledge.change import Change
from memkernel.knowledge.tables import AttemptRow
from memkernel.knowledge.tags import Situation, main_family
from memkernel.records import BLAMELESS, Z80, Attempt, Language, Motif, Params, Q, Task
from memkernel.retrieval.blocks import Observation, Solver
from memkernel.retrieval.features import motif_features, unknown_slots
from memkernel.retrieval.params import change_features, value_features
from memkernel.retrieval.regression import Forecast, Mean, Posterior, Query

_TRUST = {"verified": 1.0, "reported": 0.5, "claimed": 0.2}
_REWOUND = 0.2  # Undoing a change from a finished kernel is not making it on another.
_NOISE = 0.13  # The prior deviation of a log speedup, given all its features.
_NOISE_WEIGHT = 2.0
_LOWEST, _HIGHEST = -1.5, 3.0  # Log speedups are clipped: how badly a change lost matters little.
_USUALLY_VALID = 0.85
_VALIDITY_WEIGHT = 0.04  # A pass or a failure says far less than a timing does.
_UNCHANGED = Q(speedup=1, low=1, high=1, p_valid=1)


def observations(
    row: AttemptRow, attempt: Attempt, parent: Attempt | None, change: Change
) -> Iterator[Observation]:
    if attempt.verdict in BLAMELESS:
        return
    subjects = []
    for id in change.lessons:
        companions = [other for other in change.lessons if other != id]
        companions += ["params"] if change.params and change.code else []
        features = motif_features(change.situation, companions)
        subjects.append((_motif_block(row.stage, id), features, features))
    if parent and change.params:
        old = {name: parent.params.get(name, value) for name, value in attempt.params.items()}
        companions = ["code"] if change.code or attempt.applied else []
        features = change_features(change.situation, old, attempt.params, companions)
        arrival = value_features(change.situation, _changed(old, attempt.params))
        subjects.append((_params_block(attempt.language, attempt.task), features, arrival))
    valid = (attempt.verdict == "passed") - _USUALLY_VALID
    for block, features, validity_features in subjects:
        weight = _TRUST[attempt.trust] * _VALIDITY_WEIGHT
        yield Observation(f"valid {block}", validity_features, weight, valid)
        if attempt.speedup.parent:
            gain = max(math.log(attempt.speedup.parent), _LOWEST)
            weight = _weight(row, attempt, gain) * (_REWOUND if attempt.rewound else 1)
            yield Observation(f"gain {block}", features, weight, min(gain, _HIGHEST))


def _weight(row: AttemptRow, attempt: Attempt, gain: float) -> float:
    comparison = attempt.measurement.against.get("parent") if attempt.measurement else None
    if comparison is None:
        # With no interval behind it, the wilder a claim, the less it is believed.
        return min(_TRUST[row.reported_trust], _TRUST["reported"]) / max(gain**2, 1)
    deviation = (math.log(comparison.high) - math.log(comparison.low)) / (2 * 1.96)
    return _TRUST[row.reported_trust] / (1 + (deviation / _NOISE) ** 2)


def _changed(old: Params, new: Params) -> Params:
    return {name: value for name, value in new.items() if old.get(name) != value}


def _motif_block(stage: str, id: str) -> str:
    return f"motif {stage} {id}"


def _params_block(language: Language, task: Task) -> str:
    return f"params {language} {main_family(task) or task.name}"


class Values:
    def __init__(self) -> None:
        self._gain = Solver(partial(Posterior, noise=_NOISE, noise_weight=_NOISE_WEIGHT))
        self._validity = Solver(Mean)

    def of_motifs(self, session: Session, motifs: Sequence[Motif], situation: Situation) -> list[Q]:
        query = Query.of(motif_features(situation), unknown_slots(situation))
        names = [_motif_block(motif.stage, motif.id) for motif in motifs]
        return [
            _q(gain.predict(query), validity.mean(query))
            for gain, validity in self._posteriors(session, names)
        ]

    def of_params(
        self,
        session: Session,
        task: Task,
        language: Language,
        situation: Situation,
        old: Params,
        candidates: Sequence[Params],
    ) -> list[Q]:
        [(gain, validity)] = self._posteriors(session, [_params_block(language, task)])
        changes = [_changed(old, candidate) for candidate in candidates]
        gains = [
            gain.predict(Query.of(change_features(situation, old, old | new))) for new in changes
        ]
        if gains and not old:  # With no parent to beat, a speedup is over the average candidate.
            average = fmean(forecast.mean for forecast in gains)
            gains = [forecast._replace(mean=forecast.mean - average) for forecast in gains]
        return [
            _q(forecast, validity.mean(Query.of(value_features(situation, new))))
            if new
            else _UNCHANGED
            for forecast, new in zip(gains, changes, strict=True)
        ]

    def _posteriors(self, session: Session, names: list[str]) -> list[tuple[Posterior, Mean]]:
        gains = self._gain.posteriors(session, [f"gain {name}" for name in names])
        validities = self._validity.posteriors(session, [f"valid {name}" for name in names])
        return list(zip(gains, validities, strict=True))


def _q(gain: Forecast, validity: float) -> Q:
    mean, reach = min(max(gain.mean, 2 * _LOWEST), _HIGHEST), min(Z80 * gain.deviation, _HIGHEST)
    # Rounded, so that processes whose BLAS differs in the last bit still agree.
    low, speedup, high = (round(math.exp(mean + step), 4) for step in (-reach, 0, reach))
    p_valid = round(min(max(_USUALLY_VALID + validity, 0.02), 0.99), 4)
    return Q(speedup=speedup, low=low, high=high, p_valid=p_valid)
