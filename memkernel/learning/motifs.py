"""The value of a motif: what an attempt teaches of it, and what is forecast from that."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from memkernel.knowledge.lessons import Recorded
from memkernel.knowledge.situation import Situation
from memkernel.learning import constants, toolchains, weights
from memkernel.learning.blocks import Solver
from memkernel.learning.constants import HIGHEST_GAIN, LOWEST_GAIN, MOTIF_NOISE, USUALLY_VALID
from memkernel.learning.features import features, known_kinds
from memkernel.learning.groups import Observation
from memkernel.learning.regression import Forecast, Mean, Posterior, Query
from memkernel.records import Z80, Motif, Q
from memkernel.store.transaction import Transaction


def observations(recorded: Recorded, motifs: Sequence[str]) -> Iterator[Observation]:
    row, attempt = recorded.row, recorded.attempt
    source = row.reporter, row.reported_trust, row.task_key
    retuned = ["params"] if recorded.tuned and recorded.change.edited else []
    for id in motifs:
        companions = [other for other in motifs if other != id] + retuned
        found = features(recorded.situation, toolchains.versions(attempt.toolchain), companions)
        weight = constants.TRUST[attempt.trust] * constants.VALIDITY_WEIGHT
        valid = (attempt.verdict == "passed") - USUALLY_VALID
        yield Observation(source, found, weight, valid, f"valid {row.stage} {id}")
        if attempt.speedup.parent:
            gain = max(math.log(attempt.speedup.parent), LOWEST_GAIN)
            weight, gain = weights.of_gain(recorded, gain, MOTIF_NOISE), min(gain, HIGHEST_GAIN)
            yield Observation(source, found, weight, gain, f"gain {row.stage} {id}")


class MotifValues:
    def __init__(self) -> None:
        noise_weight = constants.MOTIF_NOISE_WEIGHT
        self._gain = Solver(partial(Posterior, noise=MOTIF_NOISE, noise_weight=noise_weight))
        self._validity = Solver(Mean)

    def forecast(
        self,
        db: Transaction,
        motifs: Sequence[Motif],
        situation: Situation,
        tools: Mapping[str, toolchains.Versions],
    ) -> list[Q]:
        """`tools` has the toolchain to forecast for, by language."""
        queries = {
            language: Query(features(situation, tools.get(language, {})), known_kinds(situation))
            for language in {motif.language for motif in motifs}
        }
        gains = self._gain.posteriors(db, (f"gain {m.stage} {m.id}" for m in motifs))
        validities = self._validity.posteriors(db, (f"valid {m.stage} {m.id}" for m in motifs))
        return [
            _q(gain.predict(queries[motif.language]), validity.mean(queries[motif.language]))
            for motif, gain, validity in zip(motifs, gains, validities, strict=True)
        ]


def _q(gain: Forecast, validity: float) -> Q:
    mean = min(max(gain.mean, 2 * LOWEST_GAIN), HIGHEST_GAIN)
    reach = min(Z80 * gain.deviation, HIGHEST_GAIN)
    return Q.of_logs(mean - reach, mean, mean + reach, USUALLY_VALID + validity)
