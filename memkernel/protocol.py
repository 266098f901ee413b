"""What the agent, ingest and the commands need of a memory, wherever it is kept."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from memkernel.records import (
    Added,
    Appraisal,
    Attempt,
    Evidence,
    Example,
    Extract,
    FoundKernel,
    Language,
    Motif,
    Params,
    Profile,
    Ranked,
    Report,
    Result,
    Suggestion,
    Task,
    Wording,
)

if TYPE_CHECKING:
    from memkernel.knowledge.entries import Entry


class MemoryLike(Protocol):
    """A write is durable when it returns, and the next read sees it. No method executes source.

    Bad arguments raise `InputError`, and an unknown id `NotFoundError`; either way nothing is
    written. A store or a model that cannot be used raises `MemkernelError`.
    """

    def suggest(
        self,
        text: str | None = None,
        *,
        task: Task | None = None,
        source: str | None = None,
        hardware: str | None = None,
        language: Language | None = None,
        parent: str | None = None,
        profile: Profile | None = None,
        error: str | None = None,
        k: int = 5,
    ) -> Suggestion: ...

    def rank(
        self,
        task: Task,
        candidates: Sequence[Params],
        *,
        hardware: str,
        language: Language,
        parent: str | None = None,
    ) -> list[Ranked]: ...

    def record(self, report: Report) -> Attempt: ...

    def confirm(self, id: str, result: Result) -> Attempt: ...

    def attempt(self, id: str) -> Attempt: ...

    def motif(self, id: str) -> Motif: ...

    def attempts(
        self, *, run: str | None = None, motif: str | None = None, limit: int = 50
    ) -> list[Attempt]: ...

    def motifs(self, *, attempt: str | None = None, limit: int = 1000) -> list[Motif]: ...

    def evidence(self, motif_id: str) -> Evidence: ...

    def appraisal(self, motif_id: str, *, limit: int = 5) -> Appraisal: ...

    def examples(self, motif_id: str, *, limit: int = 50) -> list[Example]: ...

    def kernel(self, id: str) -> FoundKernel: ...

    def add_extract(self, extract: Extract) -> Added: ...

    def cursors(self, location: str) -> dict[str, str]: ...

    def export(self) -> "Iterator[Entry]": ...

    def restore(self, exported: "Sequence[Entry]", *, keep_trust: bool = False) -> Added: ...

    def revise_motif(self, id: str, wording: Wording) -> Motif: ...
