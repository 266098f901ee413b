"""The built-in generator's choice of what to try next. It needs no model."""

from memkernel.agent.draft import DRAFTERS
from memkernel.agent.moves import Moves, unspent_first
from memkernel.agent.parents import pool
from memkernel.agent.search import Proposal, Search
from memkernel.errors import InputError
from memkernel.harness.session import Harness
from memkernel.records import Attempt, Kernel


class Rewriter:
    """Starts from a draft or a given kernel, and changes the best so far one step at a time.

    With `together`, a step may hold several rewrites that memory favours.
    """

    def __init__(
        self, harness: Harness, moves: Moves, start: Kernel | None = None, together: bool = True
    ) -> None:
        if start is None and harness.language not in DRAFTERS:
            raise InputError(
                f"{harness.language} is not drafted without a model; name one with --model, "
                "or give a kernel with --from"
            )
        self.harness, self.moves, self.start, self.together = harness, moves, start, together

    def propose(self, search: Search) -> Proposal | None:
        if search.unstarted:
            if self.start:
                return Proposal(self.start, "your kernel")
            return Proposal(DRAFTERS[search.language](search.task, self.harness.graph()), "draft")
        if not search.best or not self.harness.timed or search.best.language == "torch":
            return None
        # When the best has no move left, a step that gained nothing alone may open the way.
        sound = (p for p in pool(search) if p is search.best or p.outcome("parent") != "slower")
        return next(filter(None, (self._change(search, parent) for parent in sound)), None)

    def _change(self, search: Search, parent: Attempt) -> Proposal | None:
        moves, suggestion = self.moves, self.moves.suggest(search, parent)
        if len(search.attempts) == 1 and (
            recalled := moves.recall(search, parent, suggestion, whole=not self.start)
        ):
            return recalled
        tunings = moves.tunings(search, parent)
        if parent is not search.best:
            tunings = iter(())
        if moves.shuffle:
            offered = [*moves.rewrites(search, parent, suggestion, suggestion.items), *tunings]
            return moves.shuffle.choice(offered) if offered else None
        fresh = self.together and not search.children(parent)
        if fresh and (several := moves.together(search, parent, suggestion)):
            return several
        items = unspent_first(search, suggestion.items)
        rewrites = moves.rewrites(search, parent, suggestion, items)
        offered = [p for p in (next(rewrites, None), next(tunings, None)) if p]
        return max(offered, key=lambda p: p.q.expected_improvement() if p.q else 0, default=None)

    def reflect(self, search: Search) -> None:
        """All that it learns, `record` has already taken."""
