"""One motif's values by hardware and stage, with the attempts that speak for and against it."""

from collections import Counter, defaultdict

from sqlalchemy import func
from sqlmodel import col, select

from memkernel.knowledge.situation import Situation
from memkernel.learning import toolchains
from memkernel.learning.motifs import MotifValues
from memkernel.records import Appraisal, Attempt, Motif, Stage, Value
from memkernel.store import attempts
from memkernel.store.tables import AttemptRow, CreditRow
from memkernel.store.transaction import Transaction

_OWN = ("win", "loss", "inconclusive")
_BY = col(AttemptRow.stage), col(AttemptRow.device), col(CreditRow.finding)
_NAMES = select(AttemptRow.id, col(AttemptRow.report)["hardware"].as_string())


def appraise(db: Transaction, values: MotifValues, motif: Motif, limit: int) -> Appraisal:
    return Appraisal(
        values=_values(db, values, motif),
        wins=_latest(db, motif, "win", limit),
        counter_examples=_latest(db, motif, "loss", limit),
    )


def _values(db: Transaction, values: MotifValues, motif: Motif) -> tuple[Value, ...]:
    query = (
        select(func.count(), func.min(AttemptRow.id))
        .add_columns(*_BY)
        .join_from(CreditRow, AttemptRow)
        .where(col(CreditRow.motif) == motif.id)
        .where(col(CreditRow.finding).not_in(("ignored", "unmeasured")))
        .group_by(*_BY)
    )
    counts: dict[tuple[Stage, str | None], Counter[str]] = defaultdict(Counter)
    samples = {}
    for number, sample, stage, device, finding in db.rows(query):
        samples[device] = sample
        for place in (None, device):
            counts[stage, place][finding if finding in _OWN else "claimed"] += number
    # A device's short name may no longer tell its architecture, so take one as it was reported.
    names = dict(db.among(_NAMES, AttemptRow.id, samples.values()))
    found = []
    for (stage, device), counted in sorted(counts.items(), key=lambda x: (x[0][0], -x[1].total())):
        hardware = names[samples[device]] if device else None
        staged = motif.model_copy(update={"stage": stage})
        [q] = values.forecast(db, [staged], Situation(hardware=hardware), toolchains.in_use(db))
        record = {"wins": counted["win"], "losses": counted["loss"]}
        record |= {name: counted[name] for name in ("inconclusive", "claimed")}
        found.append(Value(hardware=hardware, stage=stage, q=q, **record))
    return tuple(found)


def _latest(db: Transaction, motif: Motif, finding: str, limit: int) -> tuple[Attempt, ...]:
    query = select(AttemptRow.id).join(CreditRow).filter_by(motif=motif.id, finding=finding)
    return tuple(attempts.chosen(db, query.order_by(col(AttemptRow.seq).desc()).limit(limit)))
