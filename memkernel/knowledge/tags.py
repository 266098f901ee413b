"""Tags read from a task's description, so that a client's tasks get the same as traced ones."""

import math
import re
import tomllib
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import cache, cached_property, lru_cache
from importlib.resources import files
from itertools import pairwise

from memkernel.code.tags import kernel_tags
from memkernel.knowledge.hardware import read_hardware
from memkernel.records import Language, Params, Profile, Task

_DTYPES = {
    "fp64": "float64",
    "double": "float64",
    "fp32": "float32",
    "float": "float32",
    "fp16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
}
# Elements in the largest input: roughly what fits a first-level cache, a second, a last, and none.
_SIZES = {"tiny": 2**13, "small": 2**19, "medium": 2**24, "large": math.inf}
_ELEMENTWISE = {"pointwise", "activation", "layout"}
_NEEDED_BY = {
    "has:transcendental": ("attention", "loss", "softmax", "activation"),
    "has:inner-product": ("attention", "convolution", "matmul"),
    "has:atomic": ("indexing", "reduction", "loss"),
}


def task_ops(task: Task) -> list[str]:
    """The task's ops, each once; failing that, those that its name mentions."""
    return sorted({*map(_op, task.ops)} or {word for word in _words(task.name) if _family(word)})


@lru_cache(maxsize=4096)
def _op(name: str) -> str:
    return name.lower().removeprefix("aten.").removeprefix("aten::").strip("_")


def name_words(name: str) -> list[str]:
    """`sgemmWarp_kernel2` is sgemm, warp and kernel."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def task_of(function: str) -> Task:
    """What a kernel computes, as far as its name says."""
    words = name_words(function)
    joined = [gap.join(pair) for pair in pairwise(words) for gap in ("", "_")]
    known = {word for word in words + joined if _family(word) not in (None, "pointwise")}
    ops = [op for op in known if not any(other in op for other in known - {op})]
    return Task(name=function[:256] or "kernel", ops=tuple(sorted(ops)))


def main_family(task: Task) -> str | None:
    present = set(map(_family, task_ops(task)))
    return next((family for family in _families() if family in present), None)


def task_tags(task: Task) -> set[str]:
    ops = task_ops(task)
    tags = {*task.tags, *(f"op:{op}" for op in ops)}
    tags |= {f"family:{family}" for op in ops if (family := _family(op))}
    if task.shapes:
        elements = max(map(math.prod, task.shapes))
        tags.add("size:" + next(name for name, limit in _SIZES.items() if elements <= limit))
    if task.dtype:
        dtype = task.dtype.lower().removeprefix("torch.")
        tags.add(f"dtype:{_DTYPES.get(dtype, dtype)}")
    return tags


def describe_task(task: Task) -> str:
    """The text to embed. Sizes are left out, and so is the name if the ops say enough."""
    words = [*task_ops(task), main_family(task) or ""]
    if not task.ops:
        words += _words(task.name)
    return " ".join(dict.fromkeys(filter(None, words))).replace("_", " ") or task.name


class Situation:
    """The tags that hold before a change, and which kinds of tag could be known at all."""

    def __init__(
        self,
        *,
        task: Task | None = None,
        hardware: str | None = None,
        language: Language | None = None,
        source: str | None = None,
        params: Params | None = None,
        profile: Profile | None = None,
    ) -> None:
        tags = task_tags(task) if task else set()
        known = set()
        if hardware:
            tags |= {f"{level}:{name}" for level, name in read_hardware(hardware).levels().items()}
        if profile and profile.bottleneck:
            tags.add(f"bound:{profile.bottleneck}")
        if source and language:
            tags |= kernel_tags(source, language)
            known |= {"uses", "has", "param"}
        if task and task.structure:
            known.add("reduce")
        tags |= {f"param:{name}" for name in params or ()}
        self.tags = frozenset(tags)
        self.known = known | set(map(kind, tags))
        self._source = source or ""
        self._task = task

    @cached_property
    def _lacks(self) -> set[str]:
        return _lacking(self._task) if self._task and self._task.ops and not self._source else set()

    def of_kind(self, *kinds: str) -> list[str]:
        return sorted(tag for tag in self.tags if kind(tag) in kinds)

    def allows(self, requires: Collection[str], excludes: Iterable[str]) -> bool:
        """False only if a precondition is known to fail."""
        missing = (tag for tag in requires if kind(tag) in self.known and not self._holds(tag))
        ruled_out = self._lacks.intersection(requires) or any(map(self._holds, excludes))
        return not any(missing) and not ruled_out

    def _holds(self, tag: str) -> bool:
        # Not every param can be read from source: it may be an argument of the launch.
        name = tag.removeprefix("param:")
        return tag in self.tags or (name != tag and name in re.findall(r"\w+", self._source))


def _lacking(task: Task) -> set[str]:
    """What the ops already say that no kernel for them will have."""
    ops = task_ops(task)
    families = {"pointwise" if op == "relu" else _family(op) for op in ops}
    families |= {"activation" for op in ops if "exp" in op or op == "rope"}
    needs = {tag for tag, where in _NEEDED_BY.items() if not families & {None, *where}}
    return needs | ({"has:reduction", "has:several-passes"} if families <= _ELEMENTWISE else set())


@lru_cache(maxsize=4096)
def kind(tag: str) -> str:
    return tag.partition(":")[0]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_][^\W_]*", name.lower())


@lru_cache(maxsize=4096)
def _family(op: str) -> str | None:
    for family, patterns in _families().items():
        if any(fnmatchcase(op, pattern) for pattern in patterns):
            return family
    return None


@cache
def _families() -> dict[str, list[str]]:
    return tomllib.loads((files(__package__) / "families.toml").read_text(encoding="utf-8"))
