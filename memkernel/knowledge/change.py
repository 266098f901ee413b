"""What changed between a parent and its child, and which motifs that is to the credit of."""

import re
from dataclasses import dataclass, field
from typing import Any

from sqlmodel import Session, col

from memkernel.code import rewrite
from memkernel.code.changes import applied
from memkernel.code.diff import excerpt
from memkernel.code.generalise import generalise, wording_of
from memkernel.code.source import fingerprint
from memkernel.code.tags import kernel_tags
from memkernel.code.techniques import TECHNIQUES
from memkernel.knowledge import motifs
from memkernel.knowledge.likeness import ingested_id, learned_id
from memkernel.knowledge.signatures import signature
from memkernel.knowledge.tables import MotifRow
from memkernel.knowledge.tags import Situation
from memkernel.records import Attempt, Kernel, Lesson, Provenance

_MOST_PARAMS = 3  # A change of more params than this is a search, not a lesson.


@dataclass(frozen=True)
class Change:
    situation: Situation
    # Each credited motif, with this attempt's example of it where there is code to show.
    lessons: dict[str, Lesson | None] = field(default_factory=dict)
    params: bool = False  # Whether the values of params changed.
    code: bool = False  # Whether anything else did.


def read_change(session: Session, child: Attempt, parent: Attempt | None) -> Change:
    if child.left_to_library and child.language != "torch":
        return Change(Situation(task=child.task, hardware=child.hardware))
    if parent is None or parent.language != child.language:
        situation = Situation(task=child.task, hardware=child.hardware)
        return Change(situation, dict.fromkeys(child.applied), code=True)
    situation = Situation(
        task=child.task,
        hardware=child.hardware,
        language=parent.language,
        source=parent.source,
        params=parent.params,
        profile=parent.profile,
    )
    tuned = [
        n for n in sorted(child.params) if parent.params.get(n, child.params[n]) != child.params[n]
    ]
    edited = bool(child.applied and not tuned) or _edited(parent, child, tuned)
    credited = [session.get_one(MotifRow, id) for id in child.applied]
    found: dict[str, Lesson] = {}
    if not credited and child.stage == "refine":
        if edited:
            credited, found = _explain(session, parent, child, situation)
        elif 0 < len(tuned) <= _MOST_PARAMS:
            found = _tuning(parent, child, tuned)
    if not credited and child.stage == "repair" and child.verdict == "passed":
        found = _repair(parent, child)
    examples = {row.id: _example(row, parent, child) for row in credited}
    return Change(situation, examples | found, params=bool(tuned), code=edited)


def _edited(parent: Attempt, child: Attempt, tuned: list[str]) -> bool:
    """Whether the sources differ in more than layout, comments and the values of params."""
    if not (parent.source and child.source) or parent.source == child.source:
        return False
    values = {str(attempt.params[name]) for attempt in (parent, child) for name in tuned}
    old, new = (
        re.sub(r"[\w.]+", lambda word: "0" if word[0] in values else word[0], source)
        for source in (parent.source, child.source)
    )
    return old != new and fingerprint(old) != fingerprint(new)


def _explain(
    session: Session, parent: Attempt, child: Attempt, situation: Situation
) -> tuple[list[MotifRow], dict[str, Lesson]]:
    """The known motifs that an undeclared edit is seen to apply, and a lesson for the rest."""
    before, after = (kernel_tags(a.source or "", a.language) for a in (parent, child))
    added = sorted(applied(parent.source or "", child.source or "", child.language))
    known = {name: _only_motif(session, name, parent, situation) for name in added}
    credited = [row for row in known.values() if row]
    novel = [name for name, row in known.items() if row is None]
    if credited and not novel:
        return credited, {}
    old, new = excerpt(parent.source or "", child.source or "", child.language)
    steps = generalise(parent.source or "", child.source or "", child.language)
    words: dict[str, Any] = {"technique": "restructuring", "symptom": ""}
    if novel:
        words = TECHNIQUES[novel[0]].wording(novel[0])
        words["excludes"] = tuple(f"uses:{name}" for name in novel)
    else:
        words |= wording_of(steps) if steps else {"title": _edit_title(old, new)}
    words["requires"] = tuple(sorted(tag for tag in before - after if tag.startswith("has:")))
    lesson = _lesson(child, **words, before=old, after=new, rewrite=steps)
    return credited, {learned_id(child.language, novel or steps or _essence(old, new)): lesson}


def _only_motif(
    session: Session, technique: str, parent: Attempt, situation: Situation
) -> MotifRow | None:
    """A diff shows a technique, not a motif, so it credits one only if no other could be meant."""
    query = motifs.standing(language=parent.language, technique=technique)
    fitting = [
        row
        for row in session.exec(query.where(col(MotifRow.origin) != "attempt"))
        if (motif := motifs.view(row)).stage == "refine"
        and situation.allows(motif.requires, motif.excludes)
    ]
    # What ingesting found of a technique stands behind what was written about it.
    written = [row for row in fitting if row.id != ingested_id(motifs.view(row))] or fitting
    if len(written) > 1:
        kernel = Kernel(source=parent.source or "", language=parent.language)
        steps = {row.id: motifs.view(row).rewrite for row in written}
        written = [r for r in written if not steps[r.id] or rewrite.tried(steps[r.id], kernel)]
    return written[0] if len(written) == 1 else None


def _tuning(parent: Attempt, child: Attempt, tuned: list[str]) -> dict[str, Lesson]:
    moves = [_move(name, parent.params[name], child.params[name]) for name in tuned]
    title = ", ".join(moves)
    before, after = ("\n".join(f"{n} = {a.params[n]}" for n in tuned) for a in (parent, child))
    lesson = _lesson(
        child,
        technique="tuning",
        title=title[0].upper() + title[1:],
        symptom="Params do not suit the task or the hardware.",
        requires=tuple(f"param:{name}"[:256] for name in tuned),
        before=before,
        after=after,
    )
    return {learned_id(child.language, moves): lesson}


def _repair(parent: Attempt, child: Attempt) -> dict[str, Lesson]:
    """One motif for each error signature, with every fix for it as an example."""
    if not (parent.source and child.source):
        return {}
    error = signature(parent.reason or parent.verdict)
    before, after = excerpt(parent.source, child.source, child.language)
    lesson = _lesson(
        child,
        technique="repair",
        stage="repair",
        title=f"Fix: {error}",
        symptom=f"{error}.",
        before=before,
        after=after,
    )
    return {learned_id(child.language, error): lesson} if before or after else {}


def _lesson(child: Attempt, title: str, symptom: str, **fields: Any) -> Lesson:
    return Lesson(
        title=title[:256],
        symptom=f"{symptom} Found on {child.task.name}.".strip(),
        language=child.language,
        provenance=_provenance(child),
        **fields,
    )


def _move(name: str, old: float | str, new: float | str) -> str:
    if isinstance(old, str | bool) or isinstance(new, str | bool):
        return f"set {name} to {new}"
    return f"raise {name}" if new > old else f"lower {name}"


def _example(motif: MotifRow, parent: Attempt, child: Attempt) -> Lesson | None:
    if not (parent.source and child.source):
        return None
    before, after = excerpt(parent.source, child.source, child.language)
    update = {"before": before, "after": after, "provenance": _provenance(child)}
    return Lesson(**motif.body).model_copy(update=update) if before or after else None


def _essence(old: str, new: str) -> list[list[str]]:
    """The words and signs that an edit removes and adds: equal for the same edit elsewhere."""
    before, after = (re.findall(r"[^\W\d]\w*|[^\w\s.]", text) for text in (old, new))
    removed, added = sorted({*before} - {*after}), sorted({*after} - {*before})
    return [removed, added] if removed or added else [[old], [new]]


def _edit_title(old: str, new: str) -> str:
    """Names the edit by its first changed line."""
    before, after = ([line.strip() for line in text.splitlines()] for text in (old, new))
    if added := [line for line in after if line not in before]:
        return f"Write `{added[0][:80]}`"
    if removed := [line for line in before if line not in after]:
        return f"Remove `{removed[0][:80]}`"
    return "Reorder the statements"


def _provenance(child: Attempt) -> Provenance:
    return Provenance(origin="attempt", attempt=child.id, reporter=child.reporter)
