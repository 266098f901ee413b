"""Reads what changed between a parent and its child. This is the slow part of recording."""

from collections.abc import Sequence

from memkernel.code import rewrite
from memkernel.code.changes import applied
from memkernel.code.diff import excerpt
from memkernel.code.generalise import generalise
from memkernel.code.tags import kernel_tags
from memkernel.identity.code import fingerprint
from memkernel.knowledge.duplicates import ingested_id
from memkernel.knowledge.situation import Situation
from memkernel.records import Change, Kernel, Motif, Params


def tuned(old: Params, new: Params) -> list[str]:
    """The params whose values changed."""
    return sorted(name for name, value in new.items() if old.get(name, value) != value)


def read_change(parent: Kernel, child: Kernel, explain: bool) -> Change:
    """With `explain`, also works out what the edit did, since its author has not said."""
    old, new, language = parent.source, child.source, child.language
    before, after = excerpt(old, new, language)
    values = {str(k.params[n]) for n in tuned(parent.params, child.params) for k in (parent, child)}
    edited = fingerprint(old, values) != fingerprint(new, values)
    change = Change(before=before, after=after, edited=edited)
    if not (explain and edited):
        return change
    gone = kernel_tags(old, language) - kernel_tags(new, language)
    explanation = {
        "techniques": tuple(sorted(applied(old, new, language))),
        "cured": tuple(sorted(tag for tag in gone if tag.startswith("has:"))),
        "rewrite": generalise(old, new, language),
    }
    return change.model_copy(update=explanation)


def with_motifs(
    change: Change, parent: Kernel, situation: Situation, known: Sequence[Motif]
) -> Change:
    """A diff shows a technique, not a motif, so it credits one only if no other could be meant."""
    explained = {}
    for technique in change.techniques:
        fitting = [
            motif
            for motif in known
            if (motif.technique, motif.language, motif.stage)
            == (technique, parent.language, "refine")
            and situation.allows(motif.requires, motif.excludes)
        ]
        # A motif that someone wrote is preferred to the one that ingesting made for its technique.
        fitting = [motif for motif in fitting if motif.id != ingested_id(motif)] or fitting
        if len(fitting) > 1:
            fitting = [m for m in fitting if not m.rewrite or rewrite.tried(m.rewrite, parent)]
        if len(fitting) == 1:
            explained[technique] = fitting[0].id
    return change.model_copy(update={"explained": explained})
