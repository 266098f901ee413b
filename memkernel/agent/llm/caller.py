"""Calls a model within a run's budget and the model's context."""

from dataclasses import dataclass
from typing import Any

from memkernel.agent.budget import Budget
from memkernel.agent.llm.model import ContextError, Llm, ModelError
from memkernel.agent.llm.prompting import Recollection, fit
from memkernel.agent.run import Run
from memkernel.errors import InputError
from memkernel.records import Generation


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
            room = llm.context - llm.reply_room
            prompt = fit(name, run.task, memory, room, llm.count, **facts)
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
