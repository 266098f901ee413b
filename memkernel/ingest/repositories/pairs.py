"""Turns a worse and a better kernel into an example of each technique that lies between them."""

import math
from collections.abc import Mapping

from memkernel.code.changes import Focus
from memkernel.code.diff import excerpt, focused
from memkernel.code.functions import Function
from memkernel.code.generalise import generalise, wording_of
from memkernel.code.statements import Statements
from memkernel.code.techniques import TECHNIQUES
from memkernel.identity.ops import name_words, task_of
from memkernel.knowledge.situation import Situation
from memkernel.records import NOISE, Example, Language, Provenance

_KINDS = ("uses", "has", "family")


def examples(
    name: str,
    language: Language,
    old: Statements,
    new: Statements,
    techniques: Mapping[str, Focus],
    provenance: Provenance,
) -> list[Example]:
    """A claimed gain belongs to the whole change, so only an example of most of it has it."""
    alone = len(techniques) == 1
    rewrite = generalise(old.text, new.text, language) if alone else ()
    found, added = [], _lines(new.text) - _lines(old.text)
    for technique, focus in techniques.items():
        before, after = focused(old.text, new.text, language, focus)
        lines = [new.numbers[line] for line in focus.new]
        update: dict[str, object] = {"lines": (min(lines), max(lines))} if lines else {}
        if not alone or 2 * len(added & _lines(after)) < len(added):
            update["claimed_speedup"] = None
        example = Example(
            **TECHNIQUES[technique].wording(technique),
            language=language,
            before=before,
            after=after,
            rewrite=rewrite,
            provenance=provenance.model_copy(update=update),
            tags=_tags(name, old, language),
        )
        found += [example] if before.split() != after.split() else []
    return found


def _lines(text: str) -> set[str]:
    return set(map(str.strip, text.split("\n")))


def unnamed(old: Function, new: Function, provenance: Provenance) -> list[Example]:
    """A change that no detector knows is a lesson only if it is local enough to replay."""
    slight = (provenance.claimed_speedup or math.inf) <= NOISE
    if slight or not (rewrite := generalise(old.code.text, new.code.text, new.language)):
        return []
    before, after = excerpt(old.code.text, new.code.text, new.language)
    example = Example(
        **wording_of(rewrite),
        rewrite=rewrite,
        language=new.language,
        before=before,
        after=after,
        provenance=provenance,
        tags=_tags(old.name, old.code, old.language),
    )
    return [example]


def _tags(name: str, code: Statements, language: Language) -> tuple[str, ...]:
    situation = Situation(task=task_of(name), language=language, source=code.text)
    return tuple(situation.of_kind(*_KINDS))


def similarity(old: Function, new: Function) -> float:
    """Near 1 for two versions of one kernel, and near 0 for kernels that do different things."""
    words = [set(name_words(function.name)) for function in (old, new)]
    ways = [{w[0] for w in each & {"forward", "fwd", "backward", "bwd"}} for each in words]
    if old.language != new.language or ways[0] != ways[1]:
        return 0
    tokens = 2 * (old.words & new.words).total() / (old.words.total() + new.words.total() or 1)
    return (tokens + shared_parameters(old, new)) / 2


def shared_parameters(old: Function, new: Function) -> float:
    ours, theirs = ({name.lower() for name in each.parameters} for each in (old, new))
    return len(ours & theirs) / (len(ours | theirs) or 1)
