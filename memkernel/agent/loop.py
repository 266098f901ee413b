"""Retrieve, generate, verify, remember."""

from typing import Any

from memkernel.agent.budget import Budget, SpentError
from memkernel.agent.search import Generator, Proposal, Search, Unusable, kernel_of
from memkernel.harness.session import Harness
from memkernel.protocol import MemoryLike
from memkernel.records import BLAMELESS, Attempt, Report


class Observer:
    """Hears of a run's progress."""

    def began(self, search: Search) -> None: ...

    def trying(self, search: Search, proposal: Proposal) -> None: ...

    def recorded(self, search: Search, proposal: Proposal, attempt: Attempt) -> None: ...

    def confirming(self, search: Search) -> None: ...


def optimize(
    harness: Harness,
    memory: MemoryLike,
    generator: Generator,
    budget: Budget,
    observer: Observer | None = None,
    search: Search | None = None,
) -> Search:
    """Each attempt is recorded before the next begins, so that a `search` can be resumed."""
    observer = observer or Observer()
    search = search or Search(harness.task, harness.hardware, harness.language)
    try:
        while len(search.attempts) < budget.attempts:
            budget.check_time(search.seconds)
            if not (proposal := generator.propose(search)):
                break
            observer.trying(search, proposal)
            attempt = make_attempt(harness, memory, proposal, run=search.run, best=search.best)
            search.add(attempt, proposal.q)
            observer.recorded(search, proposal, attempt)
    except SpentError as spent:
        search.stopped = str(spent)
    # The best so far was picked for looking good, and has not met torch.compile.
    while (best := search.best) and best.latency_ms and not best.speedup.compile:
        observer.confirming(search)
        result = harness.verify(kernel_of(best), thorough=True, against_compile=True)
        if result.verdict not in BLAMELESS:
            search.confirm(memory.confirm(best.id, result))
        if result.verdict in ("passed", *BLAMELESS):
            break
    generator.reflect(search)
    return search


def make_attempt(
    harness: Harness,
    memory: MemoryLike,
    proposal: Proposal,
    *,
    run: str | None = None,
    best: Attempt | None = None,
    thorough: bool = False,
    against_compile: bool = False,
) -> Attempt:
    """Verifies one kernel, beside its parent and the best so far, and records it."""
    kernel, parent = proposal.kernel, proposal.parent
    found: dict[str, Any]
    if isinstance(kernel, Unusable):
        found = vars(kernel) | {"hardware": harness.hardware, "language": harness.language}
    else:
        result = harness.verify(
            kernel,
            kernel_of(parent) if parent and parent.verdict == "passed" else None,
            best=kernel_of(best) if best and (not parent or best.id != parent.id) else None,
            thorough=thorough,
            against_compile=against_compile,
        )
        found = dict(result) | dict(kernel)
    report = Report(
        **found,
        task=harness.task,
        run=run,
        parent=parent.id if parent else None,
        suggestion=proposal.suggestion,
        applied=proposal.applied,
        generation=proposal.generation,
    )
    return memory.record(report)
