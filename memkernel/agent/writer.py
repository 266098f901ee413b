"""The generator that has a model draft, repair and refine, with free moves in between."""

from functools import cache
from itertools import takewhile

from memkernel.agent import parents
from memkernel.agent.caller import Caller
from memkernel.agent.journal import Journal, Pending
from memkernel.agent.moves import Moves, unspent_first
from memkernel.agent.prompting import Recollection
from memkernel.agent.reflection import reflect
from memkernel.agent.replies import applied_in, kernel_in
from memkernel.agent.search import Proposal, Search, Unusable
from memkernel.harness.session import Harness
from memkernel.records import BLAMELESS, Attempt, Kernel, Suggestion

_MOTIFS, _KERNELS, _PITFALLS = 4, 2, 4
_REPAIRS = 2  # in a row, before the model starts again from something that works
_FRUITLESS = 2  # rewrites in a row with no gain, before the model gets its turn
_PATIENCE = 4  # calls with no new best
_NEAR_ROOFLINE = 0.9


class Writer:
    def __init__(
        self, harness: Harness, moves: Moves, caller: Caller, journal: Journal, start: Kernel | None
    ) -> None:
        self.harness, self.moves, self.memory = harness, moves, moves.memory
        self.caller, self.journal, self.start = caller, journal, start

    def propose(self, search: Search) -> Proposal | None:
        if (pending := self.journal.pending) and pending.number == len(search.attempts):
            return self._read(search, pending)
        if self.start and search.unstarted:
            return Proposal(self.start, "your kernel")
        if reason := self._reason_to_stop(search):
            search.stopped = reason
            return None
        if broken := _to_repair(search):
            return self._write(search, "repair", broken, self.moves.suggest(search, broken))
        if not search.best:
            return self._write(search, "draft", None, self.moves.suggest(search, None))
        return self._refine(search, search.best)

    def reflect(self, search: Search) -> None:
        if not self.moves.shuffle:
            reflect(search, self.memory, self.caller, self.journal)

    def _reason_to_stop(self, search: Search) -> str | None:
        last = None if search.unstarted else search.attempts[-1]
        if last and last.source and last.verdict in BLAMELESS and not search.best:
            return f"this machine cannot judge it ({last.reason})"
        if not (best := search.best):
            return None
        if not self.harness.timed:
            return "with no GPU, no change could be timed"
        share = best.profile.metrics.get("roofline_share", 0) if best.profile else 0
        if _NEAR_ROOFLINE <= share <= 1.5:  # beyond that, the roofline does not describe it
            return f"the best is at {share:.0%} of the roofline"
        since = search.attempts[search.attempts.index(best) + 1 :]
        if sum(attempt.generation is not None for attempt in since) >= _PATIENCE:
            return f"{_PATIENCE} calls in a row brought no gain"
        return None

    def _refine(self, search: Search, best: Attempt) -> Proposal:
        last = search.attempts[-1]
        # A change of code is followed by one of params, and a tuning that gains by another.
        if last is best or (last.verdict == "passed" and (last.generation or last.applied)):
            fresh = last if last.verdict == "passed" else best
            if tuning := next(self.moves.tunings(search, fresh), None):
                return tuning
        by_id = {attempt.id: attempt for attempt in search.attempts}
        suggest = cache(lambda id: self.moves.suggest(search, by_id[id]))

        def promise(parent: Attempt) -> float:
            items = () if self.moves.shuffle else suggest(parent.id).items
            return max((item.q.expected_improvement() for item in items), default=0)

        parent = parents.choose(search, promise)
        suggestion = suggest(parent.id)
        top = unspent_first(search, suggestion.items)[:_MOTIFS]
        hopeful = [item for item in top if self.moves.shuffle or item.q.speedup >= 1]
        streak = takewhile(lambda a: a is not best and not a.generation, search.attempts[::-1])
        free = sum(bool(attempt.applied) for attempt in streak) < _FRUITLESS
        rewrites = self.moves.rewrites(search, parent, suggestion, hopeful)
        if free and (rewrite := next(rewrites, None)):
            return rewrite
        return self._write(search, "refine", parent, suggestion)

    def _write(
        self, search: Search, stage: str, parent: Attempt | None, suggestion: Suggestion
    ) -> Proposal:
        memory = self._recollect(search, stage, parent, suggestion)
        generation = self.caller.ask(
            search,
            stage,
            memory,
            parent=parent,
            language=search.language,
            hardware=self.harness.facts(),
        )
        pending = Pending(
            number=len(search.attempts),
            generation=generation,
            parent=parent.id if parent else None,
            suggestion=suggestion.id if memory.motifs else None,
            shown={item.motif.id: item.q for item in memory.motifs},
        )
        self.journal.save(search, pending)
        return self._read(search, pending)

    def _recollect(
        self, search: Search, stage: str, parent: Attempt | None, suggestion: Suggestion
    ) -> Recollection:
        tried = search.children(parent) if parent else [a for a in search.attempts if not a.parent]
        if self.moves.shuffle:
            return Recollection(tried=tried[::-1])
        taken = {motif for attempt in tried if attempt.source for motif in attempt.applied}
        items = [item for item in suggestion.items if item.motif.id not in taken]
        if stage == "refine" and parent:
            # What its own rewrite can do is not worth paying for.
            free = self.moves.rewrites(search, parent, suggestion, items[: 2 * _MOTIFS])
            taken = {proposal.applied[0] for proposal in free}
            items = [item for item in items if item.motif.id not in taken]
        own = {attempt.id for attempt in [*tried, *filter(None, [parent])]}
        pitfalls = [p for p in suggestion.pitfalls if p.source and p.id not in own][:_PITFALLS]
        return Recollection(
            motifs=items[:_MOTIFS],
            kernels=[k for k in suggestion.kernels if k.source][: _KERNELS * (stage == "draft")],
            pitfalls=[(p, self.memory.attempt(p.parent) if p.parent else None) for p in pitfalls],
            tried=tried[::-1],
        )

    def _read(self, search: Search, pending: Pending) -> Proposal:
        parent = self.memory.attempt(pending.parent) if pending.parent else None
        stage = "draft" if not parent else "refine" if parent.verdict == "passed" else "repair"
        generation = pending.generation
        kernel = kernel_in(generation, search.language)
        if isinstance(kernel, Kernel) and (earlier := search.earlier(kernel)):
            kernel = Unusable("unsupported", f"the reply repeats {earlier.id}, so it was not run")
        if isinstance(kernel, Unusable):
            return Proposal(kernel, f"model: {stage}", parent, generation=generation)
        shown = [self.memory.motif(id) for id in pending.shown]
        applied = applied_in(generation.reply, shown, parent, kernel)
        label = f"model: {', '.join(applied) if applied and stage == 'refine' else stage}"
        q = pending.shown[applied[0]] if len(applied) == 1 and stage == "refine" else None
        return Proposal(kernel, label, parent, pending.suggestion, applied, q, generation)


def _to_repair(search: Search) -> Attempt | None:
    """The latest failed kernel, unless it has had its repairs or a free move broke it."""
    for repairs, attempt in enumerate(reversed(search.attempts)):
        if attempt.stage != "repair":
            streak = search.attempts[len(search.attempts) - repairs - 1 :]
            break
    else:
        return None
    written = streak[0].generation or not streak[0].parent
    failed = [a for a in streak if a.source and a.verdict not in ("passed", *BLAMELESS)]
    mended = any(attempt.verdict == "passed" for attempt in streak)
    return failed[-1] if written and failed and not mended and repairs < _REPAIRS else None
