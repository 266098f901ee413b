"""Whether two motifs are one lesson. It needs no embedding model, since `record` has none."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ast_grep_py import SgNode

from memkernel.code.generalise import generalise
from memkernel.code.syntax import find, leaves, parse
from memkernel.code.techniques import TECHNIQUES
from memkernel.knowledge.stems import stem
from memkernel.knowledge.tables import Json, digest
from memkernel.records import Language, Lesson

_FEWEST_TOKENS = 6  # Less code than this, before and after together, identifies no change.
_ALIKE = 0.3  # The share of the shorter wording's words that the longer must have.
_BUILT_IN = re.compile(r"_.*|tl|triton|torch|libdevice|math|(thread|block|grid)(Idx|Dim)|warpSize")
_SETTING = re.compile(r"(\w+)(?: : tl \. constexpr)?(?: =)? (\d\S*)")
_FILLER = re.compile(r"\b(an?|the|of|to|in|on|for|and|or|is|are|it|its|with|when|that|by|use)\b")


def learned_id(language: Language, essence: object) -> str:
    # From content, so that losses before a lesson's first win count too, whatever their order.
    return f"m-{digest(language, essence)[:12]}"


def ingested_id(lesson: Lesson) -> str:
    """One for each language and technique. A change that has no name is its own lesson."""
    named = lesson.technique in TECHNIQUES
    essence = lesson.technique if named else lesson.rewrite or (lesson.before, lesson.after)
    return f"m-{digest('ingested', lesson.language, essence)[:12]}"


def is_found(id: str, lesson: Lesson) -> bool:
    """Whether its words and preconditions were made from its code, and so add nothing to that."""
    origin = lesson.provenance.origin
    return origin not in ("starter", "written", "repository") or id == ingested_id(lesson)


def essence(id: str, lesson: Lesson, starters: Iterable[tuple[Json, str | None]]) -> str | None:
    """Equal for motifs of the same change. `starters` are bodies, with their essences."""
    found, language = is_found(id, lesson), lesson.language
    named = found and lesson.technique in TECHNIQUES
    if named and id in (learned_id(language, [lesson.technique]), ingested_id(lesson)):
        # It stands for every change that adds its technique, not just for the one that it shows.
        return digest(language, lesson.technique)
    if lesson.provenance.origin == "attempt" and lesson.technique != "restructuring":
        return None  # So does one for several techniques, an error, or a param's direction.
    shape = digest(language, lesson.stage, _shape(lesson))
    if lesson.provenance.origin == "starter":  # Generalising them all would slow the first use.
        return shape
    steps = lesson.rewrite if found else generalise(lesson.before, lesson.after, language)
    for body, theirs in starters:
        if theirs == shape or (steps and _generalises_to(body, steps, lesson)):
            return theirs
    return digest(language, lesson.stage, _tight(steps)) if steps else shape


def covers(survivor: Lesson, copy: Lesson) -> bool:
    """For two of one essence: whether showing only the survivor loses nothing that was written."""
    techniques = {survivor.technique, copy.technique}
    return (
        len(techniques & TECHNIQUES.keys()) < 2
        and {*survivor.requires} <= {*copy.requires}
        and {*survivor.excludes} <= {*copy.excludes}
        and _tight(copy.rewrite) in (_tight(()), _tight(survivor.rewrite))
        and (not copy.avoid or _alike(copy.avoid, survivor.avoid))
        and _alike(*(f"{lesson.title} {lesson.symptom}" for lesson in (survivor, copy)))
    )


def _generalises_to(body: Json, steps: Sequence[Json], lesson: Lesson) -> bool:
    sides = {"match": "before", "replace": "after"}
    # The words of the pattern rule out nearly every starter, at almost no cost.
    may = body.get("stage", "refine") == lesson.stage and all(
        word in body[side]
        for step in steps
        for part, side in sides.items()
        for word in re.findall(r"(?<![$\w])\w+", str(step.get(part, "")))
    )
    theirs = generalise(body["before"], body["after"], lesson.language) if may else ()
    return _tight(theirs) == _tight(steps)


def _tight(steps: Sequence[Json]) -> str:
    return re.sub(r"\s|\\n", "", json.dumps(steps, sort_keys=True))


def _shape(lesson: Lesson) -> object:
    """The code without its layout, its comments and the names of its variables."""
    python = lesson.language in ("triton", "torch")
    roots = [parse(code, "python" if python else "cpp") for code in (lesson.before, lesson.after)]
    old, new = ([*_tokens(root, python)] for root in roots)
    uses = Counter(old + new)
    before, after = ({*_SETTING.findall(" ".join(side))} for side in (old, new))
    # `num_warps=8` is not `num_stages=8`, and a name that is used once is someone else's constant.
    tuned = {name for name, _ in before - after} & {name for name, _ in after - before}
    variables = {name for root in roots for name in _variables(root) if uses[name] > 1} - tuned
    prose = not any(re.search(r"[=(\[;#]", token) for token in uses)
    if prose or uses.total() < _FEWEST_TOKENS or old == new:
        return old, new, sorted(_words(lesson.title)) or lesson.title
    order = {name: place for place, name in enumerate(filter(variables.__contains__, uses))}
    return [[order.get(token, token) for token in side] for side in (old, new)]


def _tokens(root: SgNode, python: bool) -> Iterator[str]:
    for leaf in leaves(root):
        yield from re.findall(r"\d[\w.]*|\w+|\S", leaf.text())
        if python and leaf.text() == ":" and (body := leaf.next()) and body.kind() == "block":
            yield f"[{len(body.named_children())} statements]"  # In place of the indentation.


def _variables(root: SgNode) -> set[str]:
    fields = {"call": "function", "call_expression": "function", "attribute": "attribute"}
    fields |= {"keyword_argument": "name", "template_function": "name"}
    fields |= {"qualified_identifier": "name"}
    names, fixed = set[str](), set[str]()
    for node in find(root, "identifier"):
        outer = node.parent() or node
        part = outer.field(fields[outer.kind()]) if outer.kind() in fields else None
        is_fixed = part is not None and part.range().start.index == node.range().start.index
        (fixed if is_fixed or _BUILT_IN.fullmatch(node.text()) else names).add(node.text())
    return names - fixed


def _alike(ours: str, theirs: str) -> bool:
    a, b = _words(ours), _words(theirs)
    return ours == theirs or len(a & b) >= max(_ALIKE * min(len(a), len(b)), 1)


def _words(text: str) -> set[str]:
    words = re.findall(r"\w+", _FILLER.sub(" ", text.lower()))
    return {stem(word) if word.isalpha() else word for word in words}
