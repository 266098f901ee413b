"""The value of a motif: what an attempt teaches of it, and what is forecast from that."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from sqlmodel import Session

from memkernel.knowledge.change import Change
from memkernel.knowledge.tables import AttemptRow
from memkernel.knowledge.tags import Situation
from memkernel.records import Z80, Attempt, Motif, Q
from memkernel.retrieval import toolchains, weights
from memkernel.retrieval.blocks import Solver
from memkernel.retrieval.features import motif_features, toolchain_features, unknown_slots
from memkernel.retrieval.groups import Observation
from memkernel.retrieval.regression import Forecast, Mean, Posterior, Query

_NOISE = 0.13  # The prior deviation of a log speedup, given all its features.
_NOISE_WEIGHT = 2.0
_LOWEST, _HIGHEST = -1.5, 3.0  # Log speedups are clipped: how badly a change lost matters little.
_USUALLY_VALID = 0.85
_VALIDITY_WEIGHT = 0.04  # A pass or a failure says far less than a timing does.


def observations(row: AttemptRow, attempt: Attempt, change: Change) -> Iterator[Observation]:
    source = row.reporter, row.reported_trust, row.task
    for id in change.lessons:
        companions = [other for other in change.lessons if other != id]
        companions += ["params"] if change.params and change.code else []
        features = {
            **motif_features(change.situation, companions),
            **toolchain_features(toolchains.versions(attempt.toolchain)),
        }
        slots = sorted(filter(features.get, features))
        lists = slots, [features[slot] for slot in slots]  # Far quicker to read than pairs.
        weight = weights.TRUST[attempt.trust] * _VALIDITY_WEIGHT
        valid = (attempt.verdict == "passed") - _USUALLY_VALID
        yield Observation(source, lists, weight, valid, f"valid motif {row.stage} {id}")
        if attempt.speedup.parent:
            gain = max(math.log(attempt.speedup.parent), _LOWEST)
            weight, gain = weights.of_gain(row, attempt, gain, _NOISE), min(gain, _HIGHEST)
            yield Observation(source, lists, weight, gain, f"gain motif {row.stage} {id}")


class Values:
    def __init__(self) -> None:
        self._gain = Solver(partial(Posterior, noise=_NOISE, noise_weight=_NOISE_WEIGHT))
        self._validity = Solver(Mean)

    def of_motifs(
        self,
        session: Session,
        motifs: Sequence[Motif],
        situation: Situation,
        tools: Mapping[str, toolchains.Versions],
    ) -> list[Q]:
        """`tools` has the toolchain to forecast for, by language."""
        queries = {
            language: Query.of(
                {**motif_features(situation), **toolchain_features(tools.get(language, {}))},
                unknown_slots(situation),
            )
            for language in {motif.language for motif in motifs}
        }
        names = [f"motif {motif.stage} {motif.id}" for motif in motifs]
        gains = self._gain.posteriors(session, [f"gain {name}" for name in names])
        validities = self._validity.posteriors(session, [f"valid {name}" for name in names])
        return [
            _q(gain.predict(queries[motif.language]), validity.mean(queries[motif.language]))
            for motif, gain, validity in zip(motifs, gains, validities, strict=True)
        ]


def _q(gain: Forecast, validity: float) -> Q:
    mean, reach = min(max(gain.mean, 2 * _LOWEST), _HIGHEST), min(Z80 * gain.deviation, _HIGHEST)
    return Q.of_logs(mean - reach, mean, mean + reach, _USUALLY_VALID + validity)
