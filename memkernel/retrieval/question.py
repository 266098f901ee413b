"""What `suggest` was asked, and what follows from it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

from memkernel.code.functions import find_kernels
from memkernel.code.source import detect_language, is_python
from memkernel.errors import InputError
from memkernel.knowledge.attempts import failed
from memkernel.knowledge.hardware import read_hardware
from memkernel.knowledge.likeness import learned_id
from memkernel.knowledge.signatures import signature
from memkernel.knowledge.tags import Situation, describe_task, task_of
from memkernel.messages import Ask
from memkernel.records import (
    Attempt,
    Kernel,
    Language,
    Stage,
    Task,
)
from memkernel.retrieval.relevance import has_jargon, is_kernel

_LANGUAGES: dict[str | None, tuple[Language, ...]] = {
    "cpu": ("c", "torch"),
    "gpu": ("triton", "cuda", "torch"),
}
_SPEED = re.compile(r"(?i)\b(slow(er|ly)?|faster|speed ?(it )?up|optimi[sz]e)\b")
_FAULT = re.compile(
    r"\b(nans?\b|inf\b|error|wrong|incorrect|differ|fail|crash|hang)", re.IGNORECASE
)
_MOST_EMBEDDED = 2000  # Characters; the model reads only its first 256 tokens anyway.


class Question(Ask):
    k: int  # `Memory` checks it, and allows more than the service does.


@dataclass(frozen=True)
class Reading:
    situation: Situation
    task: Task | None
    kernel: Kernel | None
    hardware: str | None
    languages: tuple[Language, ...]
    stages: tuple[Stage, ...]
    description: str  # What to embed.
    repair: str | None  # The id that a fix for this error has, if one has been learned.
    worded: bool  # Whether the asker described the problem, so that relevance comes first.
    for_speed: bool  # Whether the words ask for speed, and tell of no fault.
    on_topic: bool  # Whether it is surely about kernels. If not, only its words can show that.


def read_question(question: Question, parent: Attempt | None) -> Reading:
    """Whatever the question leaves out is taken from its parent."""
    if parent:
        fields = ("task", "source", "hardware", "language", "profile")
        inherited = {name: getattr(question, name) or getattr(parent, name) for name in fields}
        question = question.model_copy(update=inherited)
    words = " ".join(
        filter(None, [question.text, question.error and signature(question.error)])
    ).strip()
    source = question.source if question.source and question.source.strip() else None
    if not (words or question.task or source):
        raise InputError("There is nothing to go on. Give a text, a task or a kernel's source.")
    written_in = detect_language(source) if source else None
    language = question.language or (written_in if written_in != "torch" else None)
    declared = question.task or question.profile
    kernel_like = source and is_kernel(source)
    if kernel_like and source and not question.task:
        question = question.model_copy(update={"task": _named_in(source)})
    situation = Situation(
        task=question.task,
        hardware=question.hardware,
        language=language or written_in,
        source=source,
        params=parent.params if parent else None,
        profile=question.profile,
    )
    kind = read_hardware(question.hardware).kind if question.hardware else None
    stages = _stages(question, parent)
    if parent and stages == ("repair",) and not question.error:
        words = f"{words} {signature(parent.reason or '')}".strip()
    error = question.error or (parent.reason if parent and stages == ("repair",) else None)
    description = words or _describe(question, situation) or source or ""
    return Reading(
        situation=situation,
        task=question.task,
        kernel=Kernel(source=source, language=language) if source and language else None,
        hardware=question.hardware,
        languages=(language,) if language else _LANGUAGES.get(kind, get_args(Language)),
        stages=stages,
        description=description[:_MOST_EMBEDDED],
        repair=learned_id(language, signature(error)) if error and language else None,
        worded=bool(words),
        for_speed=bool(_SPEED.search(words)) and not _FAULT.search(words),
        on_topic=bool(
            declared or kernel_like or has_jargon(f"{words} {error or ''}"[:_MOST_EMBEDDED])
        ),
    )


def _named_in(source: str) -> Task | None:
    """A kernel's name is often all that says what it computes."""
    with suppress(InputError):
        kernels = find_kernels(source, ".py" if is_python(source) else ".cu")
        tasks = (task_of(kernel.name) for kernel in kernels if not kernel.called)
        return next((task for task in tasks if task.ops), None)
    return None


def _stages(question: Question, parent: Attempt | None) -> tuple[Stage, ...]:
    if question.error or (parent and failed(parent.verdict)):
        return ("repair",)
    if question.text:
        return get_args(Stage)
    return ("refine",) if question.source or parent else ("draft", "refine")


def _describe(question: Question, situation: Situation) -> str:
    words = [describe_task(question.task)] if question.task else []
    words += [tag.partition(":")[2] for tag in situation.of_kind("has")]
    words += [f"{tag.partition(':')[2]} bound" for tag in situation.of_kind("bound")]
    return " ".join(words).replace("-", " ")
