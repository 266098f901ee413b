"""Chooses the configs that are worth benchmarking."""

import random
from collections.abc import Sequence

from memkernel.connect import MemoryLike
from memkernel.identity import tasks
from memkernel.identity.hardware import Kinship, kinship
from memkernel.records import BLAMELESS, Params, Task

_RECENT = 1000  # Attempts at this kernel, which say what memory has met.


def choose(
    memory: MemoryLike, task: Task, hardware: str, candidates: Sequence[Params], top_k: int
) -> tuple[list[int], int | None]:
    """The indices of the favoured candidates, and that of a control.

    The control is drawn from the rest, to keep memory learning and to check it.
    """
    everything = list(range(len(candidates))), None
    recent = memory.attempts(task=task.name, language="triton", limit=_RECENT)
    tried = [
        attempt
        for attempt in recent
        if attempt.params.keys() == candidates[0].keys()
        and attempt.verdict not in BLAMELESS
        # A winner on one architecture can be far from the best on another.
        and kinship(attempt.hardware, hardware) >= Kinship.ARCHITECTURE
    ]
    met = {pair for attempt in tried for pair in attempt.params.items()}
    novel = [i for i, params in enumerate(candidates) if not met.issuperset(params.items())]
    if len(novel) + top_k >= len(candidates):
        return everything
    ranked = memory.rank(task, candidates, hardware=hardware, language="triton")
    if len({entry.q.speedup for entry in ranked}) == 1:  # No two timings could be compared.
        return everything
    timed_here = [
        (attempt.latency_ms, candidates.index(attempt.params))
        for attempt in tried
        if attempt.latency_ms
        and kinship(attempt.hardware, hardware) == Kinship.SAME
        and tasks.kinship(attempt.task, task) == tasks.Kinship.SAME
        and attempt.params in candidates
    ]
    # The fastest that is known for this very launch leads, whatever the model makes of it.
    order = [index for _, index in sorted(timed_here)[:1]] + [entry.index for entry in ranked]
    known = [index for index in dict.fromkeys(order) if index not in novel]
    # Seeded by what memory holds: a warm-up compiles what the launch will run, and the user's
    # own random numbers are left alone.
    control = random.Random(f"{recent[0].id} {task.shapes}").choice(known[top_k:])
    return known[:top_k] + novel, control
