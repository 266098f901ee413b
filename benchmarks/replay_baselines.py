"""The four policies that `replay.py` compares memory with."""

import heapq
import math
import random
from typing import NamedTuple

import numpy as np

from memkernel.identity.hardware import read_hardware

Config = tuple[float | str, ...]
EXPLORE = 0.1


class Step(NamedTuple):
    old: Config
    new: Config
    speedup: float | None  # None for a failure.

    @property
    def reward(self) -> float:
        return max(math.log(self.speedup), -1.5) if self.speedup else -1


def move(old: Config, new: Config) -> tuple[int, float | str]:
    """Which param is set, and to what."""
    return next((place, b) for place, (a, b) in enumerate(zip(old, new, strict=True)) if a != b)


class NoMemory:
    def __init__(self, draws: random.Random) -> None:
        self.draws = draws

    def begin(self, table, config: Config) -> None:
        self.hardware = read_hardware(table.hardware)

    def choose(self, config: Config, candidates: list[Config]) -> Config:
        return self.draws.choice(candidates)

    def learn(self, step: Step) -> None: ...


class Recalling(NoMemory):
    """Keeps every step with its situation: the config, the vendor and the device."""

    def __init__(self, draws: random.Random) -> None:
        super().__init__(draws)
        self.situations: list[tuple] = []
        self.moves: list[tuple] = []
        self.rewards: list[float] = []

    def situation(self, config: Config) -> tuple:
        return (*config, self.hardware.vendor, self.hardware.device)

    def choose(self, config: Config, candidates: list[Config]) -> Config:
        offered = {move(config, other): other for other in candidates}
        self.followed = None
        here = self.situation(config)
        past = {
            index: sum(a != b for a, b in zip(here, self.situations[index], strict=True))
            for index, made in enumerate(self.moves)
            if made in offered
        }
        picked = self.pick(past, offered) if self.draws.random() >= EXPLORE else None
        return offered[picked] if picked else self.draws.choice(candidates)

    def learn(self, step: Step) -> None:
        self.situations.append(self.situation(step.old))
        self.moves.append(move(step.old, step.new))
        self.rewards.append(step.reward)

    def wins(self, past: dict[int, int], count: int) -> list[int]:
        won = (index for index in past if self.rewards[index] > 0)
        return heapq.nsmallest(count, won, key=lambda index: (past[index], -self.rewards[index]))


class Similarity(Recalling):
    """Repeats the nearest past win."""

    def pick(self, past, offered):
        return next((self.moves[index] for index in self.wins(past, 1)), None)


class MovingAverage(Recalling):
    """Of the 12 nearest wins, repeats the one with the highest Q, which moves to the reward."""

    def __init__(self, draws: random.Random) -> None:
        super().__init__(draws)
        self.q: list[float] = []

    def pick(self, past, offered):
        self.followed = max(self.wins(past, 12), key=self.q.__getitem__, default=None)
        return None if self.followed is None else self.moves[self.followed]

    def learn(self, step: Step) -> None:
        super().learn(step)
        self.q.append(math.tanh(step.reward))
        if self.followed is not None:
            self.q[self.followed] += 0.3 * (self.q[-1] - self.q[self.followed])


class WeightedMean(Recalling):
    """Takes the move whose past rewards, weighted by nearness, have the highest mean."""

    def pick(self, past, offered):
        sums = {made: np.array([0, 0.02]) for made in self.draws.sample([*offered], len(offered))}
        for index, distance in past.items():
            sums[self.moves[index]] += math.exp(-distance) * np.array([self.rewards[index], 1])
        return max(sums, key=lambda made: sums[made][0] / sums[made][1])


BASELINES = {
    "no memory": NoMemory,
    "similarity": Similarity,
    "moving average": MovingAverage,
    "weighted mean": WeightedMean,
}
