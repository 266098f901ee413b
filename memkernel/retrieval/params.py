"""What an attempt teaches of params, and the order in which to try some."""

import math
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from sqlmodel import Session

from memkernel.knowledge.attempts import task_id
from memkernel.knowledge.change import Change
from memkernel.knowledge.hardware import read_hardware, spelling
from memkernel.knowledge.tables import AttemptRow
from memkernel.knowledge.tags import main_family, task_tags
from memkernel.records import Attempt, Language, Params, Q, Ranked, Task
from memkernel.retrieval import groups, toolchains, weights
from memkernel.retrieval.covariance import Place
from memkernel.retrieval.process import one_thread
from memkernel.retrieval.surface import Step, forecast

_NOISE = 0.03  # Of a verified log speedup. Far less than a motif's, as the config says it all.
_EDITED = 0.4  # The deviation that is added if the code changed too,
_OUTDATED = 0.15  # or if the toolchain has since been upgraded.
_MOST_STEPS = 200  # A forecast's cost grows as the cube of this.
# How many of them may come from each of the circles in `_marks`.
_QUOTAS = (32, 80, 32, 24, _MOST_STEPS, 48, 16)
_MOST_EXTENTS = 8
_UNCHANGED = Q(speedup=1, low=1, high=1, p_valid=1)


def observations(
    row: AttemptRow, attempt: Attempt, parent: Attempt | None, change: Change
) -> Iterator[groups.Observation]:
    old, new, gain = None, attempt.params, None
    if parent and change.params:
        new = new if change.code else parent.params | new
        old = new | {name: value for name, value in parent.params.items() if name in new}
        gain = math.log(attempt.speedup.parent) if attempt.speedup.parent else None
    elif parent or not new or attempt.measurement or attempt.trust == "claimed":
        return
    elif attempt.latency_ms:  # To be compared only with the same reporter's, in the same place.
        gain = -math.log(attempt.latency_ms)
    place = _place(attempt.task, row.task, attempt.hardware, attempt.source, new)
    edited = bool(parent and (change.code or attempt.applied))
    series = f"{row.reporter} {row.reported_trust}", None if old else spelling(attempt.hardware)
    configs = old and dict(sorted(old.items())), dict(sorted(new.items()))
    found = gain is not None, attempt.verdict == "passed", edited
    yield groups.Observation(
        None,
        [place, *series, *configs, *found, toolchains.versions(attempt.toolchain)],
        weights.of_gain(row, attempt, gain if gain and old else 0, _NOISE),
        gain or 0,
        marks=_marks(attempt.task, attempt.language, place, configs[0] or configs[1]),
    )


def rank(
    session: Session,
    task: Task,
    candidates: Sequence[Params],
    hardware: str,
    language: Language,
    parent: Attempt | None,
) -> list[Ranked]:
    if not candidates:
        return []
    old = dict(sorted(parent.params.items())) if parent else {}
    configs = [old | candidate for candidate in candidates]
    names = set(chain(*configs))
    place = _place(task, task_id(task), hardware, parent.source if parent else None, names)
    quotas = list(zip(_marks(task, language, place, old), _QUOTAS, strict=True))
    steps = _steps(groups.marked(session, quotas, _MOST_STEPS))
    with one_thread():
        outlook = forecast(steps, place, old, configs)
    scored = [
        (0, _UNCHANGED) if config == old else found
        for config, found in zip(configs, outlook, strict=True)
    ]
    order = sorted(range(len(scored)), key=lambda index: -scored[index][0])
    return [Ranked(index=index, q=scored[index][1]) for index in order]


def _steps(found: Sequence[groups.Group]) -> list[Step]:
    newest = toolchains.newest(group.features[-1] for group in found)
    steps = []
    for features, weight, gain in found:
        place, reporter, series, old, new, timed, valid, edited, tools = features
        outdated = any(version < newest[tool] for tool, version in tools.items())
        variance = _NOISE**2 / weight + edited * _EDITED**2 + outdated * _OUTDATED**2
        place = Place._make([*place[:-2], tuple(place[-2]), tuple(place[-1])])
        steps.append(
            Step(place, reporter, series, old, new, gain if timed else None, variance, valid)
        )
    return steps


def _place(task: Task, id: str, hardware: str, source: str | None, names: Iterable[str]) -> Place:
    device, architecture, vendor, _ = read_hardware(hardware)
    # Less its numbers, which hold the params and the sizes.
    code = zlib.crc32(re.sub(r"[\d\s]+", "", source or "").encode(errors="replace"))
    extents = [round(math.log2(extent or 1), 1) for extent in chain(*task.shapes)]
    return Place(
        vendor=vendor or device,
        architecture=architecture or device,
        device=device,
        name=task.name,
        task=id,
        code=str(code),
        dtype=min((tag for tag in task_tags(task) if tag.startswith("dtype:")), default=""),
        extents=tuple(extents[:_MOST_EXTENTS]),
        names=tuple(sorted(names)),
    )


def _marks(task: Task, language: Language, place: Place, start: Params) -> list[int]:
    """Ever wider circles around a step from this config."""
    family = main_family(task)
    circles = (
        (place.task, place.device, start),
        (place.task, place.device),
        (place.name, place.device, place.dtype, [extent // 2 for extent in place.extents]),
        (place.name, place.device),
        (place.name, place.names),
        (family, place.names),
        (family or place.name,),
    )
    return [groups.mark(language, width, circle) for width, circle in enumerate(circles)]
