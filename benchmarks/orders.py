"""The baselines of `transfer.py`: one hill climb, with its moves put in order in three ways.

A move is a motif's rewrite, or a param raised or lowered, exactly as the product is offered them.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from statistics import fmean

from shared_timings import Problem, compare, identity

from memkernel.agent.builtin import apply_motif, variants
from memkernel.code.source import read_kernel
from memkernel.code.techniques import TECHNIQUES
from memkernel.knowledge.situation import Situation
from memkernel.memory import Memory
from memkernel.records import Attempt, Kernel, Motif, Params, Result

Run = list[Kernel]  # The draft, and then each attempt.
Rank = Callable[[str, Kernel], float]  # Of a move on a parent. The lowest goes first.
GOAL = 0.9


@cache
def _motifs() -> dict[str, Motif]:
    with Memory() as memory:
        return {m.id: m for m in memory.motifs(language="c") if m.rewrite and m.stage == "refine"}


def _situation(problem: Problem, kernel: Kernel, result: Result | None = None) -> Situation:
    profile = result.profile if result else None
    return Situation(task=problem.task, **dict(kernel), profile=profile)


def _tuning(old: Params, new: Params) -> str:
    name = next(name for name in new if new[name] != old[name])
    return f"{'raise' if new[name] > old[name] else 'lower'} {name}"


@cache
def offers(problem: Problem, source: str) -> dict[str, Kernel]:
    kernel = read_kernel(source)
    allows = _situation(problem, kernel).allows
    fitting = (motif for motif in _motifs().values() if allows(motif.requires, motif.excludes))
    rewritten = {motif.id: child for motif in fitting if (child := apply_motif(motif, kernel))}
    return rewritten | {_tuning(kernel.params, child.params): child for child in variants(kernel)}


def climb(
    problem: Problem, rank: Rank, budget: int, opening: Sequence[str] = (), measure: bool = True
) -> Run:
    """Changes the best kernel so far, or when it has no move left, the next that was no loss.

    A move that has gained nothing goes last. The moves of `opening` make one attempt together.
    Without `measure`, a kernel that no run has tried is an attempt wasted.
    """
    run, parents, spent = [problem.draft()], [problem.draft()], set()
    opened = problem.draft()
    for move in opening:
        opened = offers(problem, opened.source).get(move, opened)
    while len(run) <= budget:
        seen = {identity(kernel.source) for kernel in run}
        for parent in parents:
            moves = offers(problem, parent.source)
            if fresh := [move for move in moves if identity(moves[move].source) not in seen]:
                break
        else:
            break
        move = min(fresh, key=lambda move: (move in spent, rank(move, parent)))
        if identity(opened.source) not in seen:
            move, moves = "opening", {"opening": opened}
        run.append(child := moves[move])
        known = measure or identity(child.source) in problem.tried
        if known and problem.speed(child):
            result = problem.result(child)
            if compare(result, problem.result(parents[0])).outcome == "faster":
                parents.insert(0, child)
                continue
            if compare(result, problem.result(parent)).outcome != "slower":
                parents[1:] = sorted([*parents[1:], child], key=problem.speed, reverse=True)
        spent.add(move)
    return run


def shares(problem: Problem, run: Run, budget: int) -> list[float]:
    """Its quickest kernel's share of the best known speed, after 0, 1, 2... attempts."""
    results = [problem.tried.get(identity(kernel.source)) for kernel in run]
    speeds, best = [(r and r.speedup.eager) or 0 for r in results], problem.best_known
    return [max(speeds[: count + 1]) / best for count in range(budget + 1)]


def attempts_to_goal(curve: Sequence[float]) -> int:
    """A run that never gets there counts as one more than its budget."""
    return sum(share < GOAL for share in curve)


def at_random(problem: Problem, seed: int, budget: int) -> Run:
    draws = random.Random(f"{seed} {problem.name}")
    return climb(problem, lambda *_: draws.random(), budget)


class FixedOrder:
    """The order that is quickest to the goal on the training problems, over every kernel that any
    run has tried on them. With `together`, any number of its first moves may be one attempt."""

    def __init__(self, training: Sequence[Problem], budget: int, together: bool) -> None:
        self._training, self._budget = training, budget
        gains = _mean_gains(training)
        # What the training half never offers stands where the starter motifs' priority puts it.
        unseen = {id: 0.1 * TECHNIQUES[m.technique].priority for id, m in _motifs().items()}
        start = sorted(known := unseen | gains, key=known.__getitem__, reverse=True)
        sizes = range(len(start) + 1) if together else [0]
        plan, better = None, (start, 0)
        while better != plan:
            order, size = plan = better
            near = [(order, other) for other in sizes]
            for move in gains:
                rest = [other for other in order if other != move]
                for place in range(len(order)):
                    moved = [*rest[:place], move, *rest[place:]]
                    kept = size - (move in order[:size])
                    near.append((moved, kept + (together and place < kept)))
            better = min([plan, *near], key=self._cost)
        self.order, self.together = plan

    def _cost(self, plan: tuple[list[str], int]) -> tuple[int, float]:
        budget = self._budget
        curves = [shares(p, _follow(p, *plan, budget, False), budget) for p in self._training]
        return sum(map(attempts_to_goal, curves)), -sum(map(sum, curves))

    def run(self, problem: Problem) -> Run:
        return _follow(problem, self.order, self.together, self._budget, True)


def _follow(problem: Problem, order: list[str], together: int, budget: int, measure: bool) -> Run:
    places = {move: place for place, move in enumerate(order)}
    opening = order[:together]
    return climb(problem, lambda move, _: places.get(move, math.inf), budget, opening, measure)


def _mean_gains(problems: Sequence[Problem]) -> dict[str, float]:
    gains = defaultdict(list)
    for problem in problems:
        reached = {identity(problem.draft().source)}
        for parent in (queue := [problem.draft()]):
            for move, child in offers(problem, parent.source).items():
                if (id := identity(child.source)) in problem.tried:
                    gains[move].append(
                        math.log(problem.speed(child) / problem.speed(parent) or 0.5)
                    )
                    if problem.speed(child) and id not in reached:
                        reached.add(id)
                        queue.append(child)
    return {move: fmean(values) for move, values in gains.items()}


class Similarity:
    """First the move whose past win is nearest, by the share of tags that the two tasks, kernels
    and profiles have in common. Of wins equally near, the greater goes first."""

    def __init__(self, memory: Memory, training: Sequence[Problem]) -> None:
        self._wins = defaultdict(list)
        self._recipes = []
        for problem in training:
            attempts = {a.id: a for a in memory.attempts(task=problem.name, limit=10_000)}
            for won in (a for a in attempts.values() if a.outcome("parent") == "faster"):
                parent = attempts[won.parent]
                tags = _tags(problem, parent.source)
                for move in _moves(parent, won):
                    self._wins[move].append((tags, won.speedup.parent))
            recipe, last = [], max(attempts.values(), key=lambda a: a.speedup.eager or 0)
            while parent := attempts.get(last.parent):
                recipe[:0], last = _moves(parent, last), parent
            self._recipes.append((_tags(problem, problem.draft().source), recipe))

    def run(self, problem: Problem, seed: int, budget: int, together: bool) -> Run:
        """With `together`, it opens with all the moves that made the nearest problem's best."""
        draws = random.Random(f"{seed} {problem.name}")

        def rank(move: str, parent: Kernel) -> tuple[float, ...]:
            tags = _tags(problem, parent.source)
            wins = ((-_alike(tags, other), -gain) for other, gain in self._wins[move])
            return min(wins, default=(0, draws.random()))

        tags = _tags(problem, problem.draft().source)
        _, recipe = max(self._recipes, key=lambda known: _alike(tags, known[0]))
        return climb(problem, rank, budget, recipe if together else ())


def _moves(parent: Attempt, child: Attempt) -> Sequence[str]:
    by_motif = [id for id in child.applied if id in _motifs()]
    return by_motif or [_tuning(parent.params, child.params)]


@cache
def _tags(problem: Problem, source: str) -> frozenset[str]:
    kernel = read_kernel(source)
    return _situation(problem, kernel, problem.result(kernel)).tags


def _alike(one: frozenset[str], other: frozenset[str]) -> float:
    return len(one & other) / len(one | other)
