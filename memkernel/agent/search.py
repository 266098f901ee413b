"""The state of one run, and what a generator offers it."""

import secrets
from dataclasses import dataclass, field
from typing import Protocol

from memkernel.code.source import fingerprint
from memkernel.records import Attempt, Kernel, Language, Q, Task


def kernel_of(attempt: Attempt) -> Kernel:
    return Kernel(source=attempt.source or "", language=attempt.language, params=attempt.params)


@dataclass(frozen=True)
class Proposal:
    """A kernel to try, and why."""

    kernel: Kernel
    label: str
    parent: Attempt | None = None
    suggestion: str | None = None
    applied: tuple[str, ...] = ()
    q: Q | None = None


@dataclass
class Search:
    task: Task
    hardware: str
    language: Language
    run: str = field(default_factory=lambda: f"r-{secrets.token_hex(5)}")
    attempts: list[Attempt] = field(default_factory=list)
    leaders: list[Attempt] = field(default_factory=list)  # each beat the one before it
    _seen: set[str] = field(default_factory=set)

    @property
    def best(self) -> Attempt | None:
        return self.leaders[-1] if self.leaders else None

    def is_new(self, kernel: Kernel) -> bool:
        return fingerprint(kernel.source) not in self._seen

    def add(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        self._seen.add(fingerprint(attempt.source or ""))
        gains = attempt.outcome("parent") == "faster" and not attempt.left_to_library
        if attempt.verdict == "passed" and (not self.best or gains):
            self.leaders.append(attempt)

    def confirm(self, attempt: Attempt) -> None:
        """Takes the best's final measurement. If it failed there, the one before it leads."""
        self.attempts = [attempt if old.id == attempt.id else old for old in self.attempts]
        self.leaders[-1:] = [attempt] if attempt.verdict == "passed" else []


class Generator(Protocol):
    def propose(self, search: Search) -> Proposal | None:
        """The next kernel, which `search` has not seen, or None when nothing is left to try."""
