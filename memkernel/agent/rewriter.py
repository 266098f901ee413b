"""The built-in generator's choice of what to try next. It needs no model."""

import random
from collections.abc import Callable, Iterator

from memkernel.agent.builtin import apply_motif, variants
from memkernel.agent.draft import draft_c
from memkernel.agent.search import Proposal, Search, kernel_of
from memkernel.code.source import with_params
from memkernel.errors import InputError
from memkernel.harness.session import Harness
from memkernel.protocol import MemoryLike
from memkernel.records import Attempt, Kernel, Motif, Suggestion

_CANDIDATES = 30
_MAX_LINEAGE = 200


class Rewriter:
    """Starts from a draft or a given kernel, and changes the best so far one step at a time.

    With `shuffle`, the same changes are offered in random order, and nothing is recalled.
    """

    def __init__(
        self,
        harness: Harness,
        memory: MemoryLike,
        start: Kernel | None = None,
        shuffle: random.Random | None = None,
    ) -> None:
        if start is None and harness.language != "c":
            raise InputError(
                f"only C can be drafted; give a {harness.language} kernel to start from with --from"
            )
        self.memory, self.start, self.shuffle = memory, start, shuffle
        self.draft: Callable[[], Kernel] = lambda: draft_c(harness.task, harness.graph())
        self.timed = harness.timed

    def propose(self, search: Search) -> Proposal | None:
        if not search.attempts:
            return Proposal(self.start or self.draft(), "your kernel" if self.start else "draft")
        if not (parent := search.best) or not self.timed:
            return None
        suggestion = self.memory.suggest(
            task=search.task,
            source=parent.source,
            parent=parent.id,
            hardware=search.hardware,
            language=parent.language,
            k=_CANDIDATES,
        )
        rewrites = self._rewrites(search, parent, suggestion)
        tunings = self._tunings(search, parent)
        if self.shuffle:
            offered = sorted([*rewrites, *tunings], key=lambda proposal: proposal.label)
            chosen = self.shuffle.choice(offered) if offered else None
            return chosen and Proposal(chosen.kernel, chosen.label, parent, applied=chosen.applied)
        if len(search.attempts) == 1 and (recalled := self._recall(search, parent, suggestion)):
            return recalled
        offered = [p for p in (next(rewrites, None), next(tunings, None)) if p]
        return max(offered, key=lambda p: p.q.expected_improvement() if p.q else 0, default=None)

    def _rewrites(
        self, search: Search, parent: Attempt, suggestion: Suggestion
    ) -> Iterator[Proposal]:
        # A motif that has already failed here goes last: on a later parent it seldom does better.
        spent = {
            motif
            for attempt in search.attempts[1:]
            if len(attempt.applied) == 1
            for motif in attempt.applied
        }
        for item in sorted(suggestion.items, key=lambda item: item.motif.id in spent):
            kernel = apply_motif(item.motif, kernel_of(parent))
            if kernel and search.is_new(kernel):
                applied = (item.motif.id,)
                yield Proposal(kernel, item.motif.id, parent, suggestion.id, applied, item.q)

    def _tunings(self, search: Search, parent: Attempt) -> Iterator[Proposal]:
        kernels = [kernel for kernel in variants(kernel_of(parent)) if search.is_new(kernel)]
        if not kernels:
            return
        for ranked in self.memory.rank(
            search.task,
            [kernel.params for kernel in kernels],
            hardware=search.hardware,
            language=parent.language,
            parent=parent.id,
        ):
            kernel = kernels[ranked.index]
            changed = (f"{k}={v}" for k, v in kernel.params.items() if parent.params.get(k) != v)
            yield Proposal(kernel, " ".join(changed), parent, q=ranked.q)

    def _recall(self, search: Search, parent: Attempt, suggestion: Suggestion) -> Proposal | None:
        """In one step, what was best for this task or for a copy of it at other sizes."""
        for known in suggestion.kernels:
            if known.id == parent.id or known.task.structure != search.task.structure:
                continue
            motifs = self._recipe(known)
            same = known.task.model_copy(update={"name": search.task.name}) == search.task
            if same and known.source and not self.start:
                kernel, applied = kernel_of(known), [motif.id for motif in motifs]
            else:
                kernel, applied = _replay(motifs, known, kernel_of(parent))
            if search.is_new(kernel):
                label = f"as best for {known.task.name}"
                return Proposal(kernel, label, parent, suggestion.id, tuple(applied))
        return None

    def _recipe(self, attempt: Attempt) -> list[Motif]:
        """The motifs that led to an attempt, in order."""
        applied = list(attempt.applied)
        for _ in range(_MAX_LINEAGE):
            if not attempt.parent:
                break
            attempt = self.memory.attempt(attempt.parent)
            applied[:0] = attempt.applied
        motifs = map(self.memory.motif, dict.fromkeys(applied))
        return [motif for motif in motifs if not motif.retracted]


def _replay(motifs: list[Motif], known: Attempt, kernel: Kernel) -> tuple[Kernel, list[str]]:
    applied = []
    own = set(kernel.params)  # such as sizes, which are not the other kernel's to set
    for motif in motifs:
        if changed := apply_motif(motif, kernel):
            kernel = changed
            applied.append(motif.id)
    tuned = {k: v for k, v in known.params.items() if k in kernel.params and k not in own}
    return with_params(kernel, tuned), applied
