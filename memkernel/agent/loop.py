"""Retrieve, generate, verify, remember."""

from memkernel.agent.search import Generator, Proposal, Search, kernel_of
from memkernel.harness.session import Harness
from memkernel.protocol import MemoryLike
from memkernel.records import BLAMELESS, Attempt, Report


class Observer:
    """Hears of a run's progress."""

    def trying(self, search: Search, proposal: Proposal) -> None: ...

    def recorded(self, search: Search, proposal: Proposal, attempt: Attempt) -> None: ...

    def confirming(self, search: Search) -> None: ...


def optimize(
    harness: Harness,
    memory: MemoryLike,
    generator: Generator,
    budget: int,
    observer: Observer | None = None,
) -> Search:
    """Makes up to `budget` attempts. Each is recorded before the next begins."""
    observer = observer or Observer()
    search = Search(harness.task, harness.hardware, harness.language)
    while len(search.attempts) < budget and (proposal := generator.propose(search)):
        observer.trying(search, proposal)
        attempt = make_attempt(harness, memory, proposal, run=search.run)
        search.add(attempt)
        observer.recorded(search, proposal, attempt)
    while (best := search.best) and best.latency_ms is not None:
        observer.confirming(search)
        result = harness.verify(kernel_of(best), thorough=True, against_compile=True)
        if result.verdict in BLAMELESS:
            break
        search.confirm(memory.confirm(best.id, result))
        if result.verdict == "passed":
            break
    return search


def make_attempt(
    harness: Harness,
    memory: MemoryLike,
    proposal: Proposal,
    *,
    run: str | None = None,
    thorough: bool = False,
    against_compile: bool = False,
) -> Attempt:
    """Verifies one kernel, beside its parent if that one passed, and records it."""
    parent = proposal.parent
    baseline = kernel_of(parent) if parent and parent.verdict == "passed" else None
    result = harness.verify(
        proposal.kernel, baseline, thorough=thorough, against_compile=against_compile
    )
    report = Report(
        **dict(result),
        **dict(proposal.kernel),
        task=harness.task,
        run=run,
        parent=parent.id if parent else None,
        suggestion=proposal.suggestion,
        applied=proposal.applied,
    )
    return memory.record(report)
