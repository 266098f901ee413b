"""One motif's values by hardware and stage, with the attempts that speak for and against it."""

from collections import Counter, defaultdict

from sqlalchemy import func
from sqlmodel import Session, col, select

from memkernel.knowledge import attempts
from memkernel.knowledge.database import rows_among, run
from memkernel.knowledge.tables import AttemptRow, CreditRow
from memkernel.knowledge.tags import Situation
from memkernel.records import Appraisal, Attempt, Motif, Stage, Value
from memkernel.retrieval import toolchains
from memkernel.retrieval.values import Values

_OWN = ("win", "loss", "inconclusive")
_BY = col(AttemptRow.stage), col(AttemptRow.device), col(CreditRow.finding)
_NAMES = AttemptRow.id, col(AttemptRow.report)["hardware"].as_string()


def appraise(session: Session, values: Values, motif: Motif, limit: int) -> Appraisal:
    return Appraisal(
        values=_values(session, values, motif),
        wins=_latest(session, motif, "win", limit),
        counter_examples=_latest(session, motif, "loss", limit),
    )


def _values(session: Session, values: Values, motif: Motif) -> tuple[Value, ...]:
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
    for number, sample, stage, device, finding in run(session, query):
        samples[device] = sample
        for place in (None, device):
            counts[stage, place][finding if finding in _OWN else "claimed"] += number
    # A device's short name may no longer tell its architecture, so take one as it was reported.
    names = dict(rows_among(session, _NAMES, AttemptRow.id, samples.values()))
    found = []
    for (stage, device), tally in sorted(counts.items(), key=lambda x: (x[0][0], -x[1].total())):
        hardware = names[samples[device]] if device else None
        staged = motif.model_copy(update={"stage": stage})
        [q] = values.of_motifs(
            session, [staged], Situation(hardware=hardware), toolchains.in_use(session)
        )
        record = {"wins": tally["win"], "losses": tally["loss"]}
        record |= {name: tally[name] for name in ("inconclusive", "claimed")}
        found.append(Value(hardware=hardware, stage=stage, q=q, **record))
    return tuple(found)


def _latest(session: Session, motif: Motif, finding: str, limit: int) -> tuple[Attempt, ...]:
    query = select(AttemptRow).join(CreditRow).filter_by(motif=motif.id, finding=finding)
    rows = session.exec(query.order_by(col(AttemptRow.seq).desc()).limit(limit)).all()
    return tuple(attempts.views(session, rows))
