"""Calls a model within a run's budget and the model's context."""

from dataclasses import dataclass
from typing import Any

from memkernel.agent.budget import Budget
from memkernel.agent.llm.model import ContextError, Llm, ModelError
from memkernel.agent.llm.prompting import Recollection, render_template
from memkernel.agent.run import Run
from memkernel.errors import InputError
from memkernel.harness.sizes import with_sizes
from memkernel.records import Generation, Task


class DryRun(Exception):
    """Holds the prompt that would have been sent."""


@dataclass(frozen=True)
class Caller:
    llm: Llm
    budget: Budget
    dry: bool = False

    def __post_init__(self) -> None:
        if self.budget.dollars is not None and not self.llm.prices:
            raise InputError(
                f"the price of {self.llm.model} is not known; use --max-tokens instead"
            )

    def ask(self, run: Run, name: str, memory: Recollection, **facts: Any) -> Generation:
        llm, budget = self.llm, self.budget
        while True:
            prompt = self._fitted(name, run.task, memory, facts)
            if self.dry:
                raise DryRun(llm.redact(prompt))
            budget.check_time(run.seconds)
            tokens = budget.reply_room(run.cost, llm.count(prompt), llm.reply_room, llm.prices)
            deadline = budget.minutes and run.started + budget.minutes * 60
            try:
                return llm.complete(prompt, tokens, deadline)
            except ContextError:
                # A local server's context is often smaller than was assumed.
                llm.context = min(llm.context // 2, 2 * llm.count(prompt))
            except ModelError:
                budget.check_time(run.seconds + 1)
                raise

    def _fitted(self, name: str, task: Task, memory: Recollection, facts: dict[str, Any]) -> str:
        """The prompt with as much of `memory` as fits. `memory` keeps what was shown."""
        facts = facts | {"task": task, "problem": with_sizes(task.source or "", task.sizes)}
        room = self.llm.context - self.llm.reply_room
        while (
            size := self.llm.count(prompt := render_template(name, memory=memory, **facts))
        ) > room:
            if not memory.drop():
                raise ContextError(
                    f"with no memory in it the prompt still takes about {size:,} tokens, and the "
                    f"model has room for {room:,}; use a model with more context, or correct "
                    "--context"
                )
        return prompt
