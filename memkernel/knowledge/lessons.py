"""Which motifs an attempt speaks for, and the wording of any new one. Nothing here parses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from memkernel.code.generalise import wording_of
from memkernel.code.techniques import TECHNIQUES
from memkernel.identity.errors import signature
from memkernel.knowledge.changes import tuned
from memkernel.knowledge.duplicates import learned_id
from memkernel.knowledge.situation import Situation
from memkernel.records import Attempt, Change, Lesson, Provenance
from memkernel.store.tables import AttemptRow

_MOST_PARAMS = 3  # A change of more params than this is a search, not a lesson.


@dataclass(frozen=True)
class Recorded:
    """A stored attempt, with all that learning from it needs."""

    row: AttemptRow
    attempt: Attempt
    parent: Attempt | None
    parent_tags: Sequence[str]
    change: Change

    @cached_property
    def situation(self) -> Situation:
        return Situation.before(self.attempt, self.parent, self.parent_tags)

    @cached_property
    def tuned(self) -> list[str]:
        """The params whose values changed."""
        if self.parent and self.parent.language == self.attempt.language and self._own_work:
            return tuned(self.parent.params, self.attempt.params)
        return []

    @property
    def provenance(self) -> Provenance:
        return Provenance(origin="attempt", attempt=self.attempt.id, reporter=self.attempt.reporter)

    @cached_property
    def lessons(self) -> dict[str, Lesson | None]:
        """The ids of the motifs to credit. One that may not exist yet comes with its wording."""
        child, parent, change = self.attempt, self.parent, self.change
        if not self._own_work:
            return {}
        if child.applied or not parent or parent.language != child.language:
            return dict.fromkeys(child.applied)
        if child.stage == "repair" and child.verdict == "passed":
            return _repair(self, parent)
        if child.stage == "refine" and change.edited:
            found = dict.fromkeys(change.explained.values()) | _edit(self)
            # Which motif a diff shows depends on the motifs of its day, so credit stays put.
            return {id: found.get(id) for id in change.credited} or found
        if child.stage == "refine" and 0 < len(self.tuned) <= _MOST_PARAMS:
            return _tuning(self, parent)
        return {}

    @property
    def _own_work(self) -> bool:
        return not self.attempt.left_to_library or self.attempt.language == "torch"


def _edit(recorded: Recorded) -> dict[str, Lesson | None]:
    """A lesson for the part of an edit that no known motif explains."""
    change = recorded.change
    novel = [name for name in change.techniques if name not in change.explained]
    if change.explained and not novel:
        return {}
    words: dict[str, Any] = {"technique": "restructuring", "symptom": ""}
    if novel:
        words = TECHNIQUES[novel[0]].wording(novel[0])
        words["excludes"] = tuple(f"uses:{name}" for name in novel)
    else:
        words |= wording_of(change.rewrite) if change.rewrite else {"title": _edit_title(change)}
    words |= {"requires": change.cured, "rewrite": change.rewrite}
    content = novel or change.rewrite or _words_changed(change)
    return _lesson(recorded, content, **words, before=change.before, after=change.after)


def _tuning(recorded: Recorded, parent: Attempt) -> dict[str, Lesson | None]:
    names, child = recorded.tuned, recorded.attempt
    moves = [_move(name, parent.params[name], child.params[name]) for name in names]
    title = ", ".join(moves)
    before, after = ("\n".join(f"{n} = {a.params[n]}" for n in names) for a in (parent, child))
    return _lesson(
        recorded,
        moves,
        technique="tuning",
        title=title[0].upper() + title[1:],
        symptom="Params do not suit the task or the hardware.",
        requires=tuple(f"param:{name}"[:256] for name in names),
        before=before,
        after=after,
    )


def _repair(recorded: Recorded, parent: Attempt) -> dict[str, Lesson | None]:
    """There is one motif for each error, with every fix for it as an example."""
    change, error = recorded.change, signature(parent.reason or parent.verdict)
    if not (change.before or change.after):
        return {}
    return _lesson(
        recorded,
        error,
        technique="repair",
        stage="repair",
        title=f"Fix: {error}",
        symptom=f"{error}.",
        before=change.before,
        after=change.after,
    )


def _lesson(
    recorded: Recorded, content: object, title: str, symptom: str, **fields: Any
) -> dict[str, Lesson | None]:
    child = recorded.attempt
    lesson = Lesson(
        title=title[:256],
        symptom=f"{symptom} Found on {child.task.name}.".strip(),
        language=child.language,
        provenance=recorded.provenance,
        **fields,
    )
    return {learned_id(child.language, content): lesson}


def _move(name: str, old: float | str, new: float | str) -> str:
    if isinstance(old, str | bool) or isinstance(new, str | bool):
        return f"set {name} to {new}"
    return f"raise {name}" if new > old else f"lower {name}"


def _words_changed(change: Change) -> list[list[str]]:
    """The words and signs that an edit removes and adds, which the same edit elsewhere shares."""
    old, new = ({*re.findall(r"[^\W\d]\w*|[^\w\s.]", x)} for x in (change.before, change.after))
    return (
        [sorted(old - new), sorted(new - old)] if old != new else [[change.before], [change.after]]
    )


def _edit_title(change: Change) -> str:
    """Names the edit by its first changed line."""
    old, new = ([line.strip() for line in x.splitlines()] for x in (change.before, change.after))
    if added := [line for line in new if line not in old]:
        return f"Write `{added[0][:80]}`"
    if removed := [line for line in old if line not in new]:
        return f"Remove `{removed[0][:80]}`"
    return "Reorder the statements"
