"""Replays complete tuning tables, so that any policy's choices can be scored exactly.

    python benchmarks/replay.py FOLDER [--part curve] [--seeds 10] [--json FILE]

FOLDER has a folder for each kernel, with a Kernel Tuner cache for each GPU, named after the GPU.
For each kernel and seed, memory starts empty and meets the GPUs in random order, 8 tasks each. A
task starts from a random working config. An attempt sets one param to another value, giving a
config that is in the table and that the task has not tried, and the faster of the two is kept.
The score is the geometric mean slowdown against the table's best, over all tasks after the first
GPU's.
"""

import argparse
import gzip
import json
import math
import os
import random
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from unittest.mock import patch

from replay_baselines import BASELINES, Config, Step

from memkernel import Memory, Report, Task
from memkernel.recording import record

TASKS, ATTEMPTS, SHOWN = 8, 10, (3, 5, 10)
REPORTERS, UNRELATED = 10, 50_000
PILES = (100, 1000, 10_000, 100_000)
PARTS = ("baselines", "curve", "shared", "noisy", "cost")


@dataclass
class Table:
    hardware: str
    task: Task
    names: list[str]
    times: dict[Config, float | None]

    def __post_init__(self) -> None:
        self.working = [config for config, ms in self.times.items() if ms]
        self.best = min(filter(None, self.times.values()))
        self.values = [sorted(set(column), key=str) for column in zip(*self.times, strict=True)]

    def neighbours(self, config: Config) -> list[Config]:
        changed = (
            (*config[:place], value, *config[place + 1 :])
            for place, values in enumerate(self.values)
            for value in values
        )
        return [other for other in changed if other != config and other in self.times]

    def params(self, config: Config) -> dict[str, float | str]:
        return dict(zip(self.names, config, strict=True))

    def report(self, config: Config, ms: float | None, **links: str | None) -> Report:
        return Report(
            task=self.task,
            hardware=self.hardware,
            language="cuda",
            params=self.params(config),
            verdict="passed" if ms else "runtime_error",
            latency_ms=ms,
            **links,
        )


@cache
def tables(kernel: Path) -> list[Table]:
    found = []
    for path in sorted(kernel.glob("*.json*")):
        text = path.read_bytes()
        cached = json.loads(gzip.decompress(text) if path.suffix == ".gz" else text)
        names, size = cached["tune_params_keys"], cached["problem_size"]
        times = {}
        for row in cached["cache"].values():
            ms = row.get("time")
            worked = isinstance(ms, int | float) and 0 < ms < 1e19
            times[tuple(row[name] for name in names)] = ms if worked else None
        shape = size if isinstance(size, list) else [size]
        task = Task(name=cached["kernel_name"], shapes=[shape])
        found.append(Table(path.name.split(".")[0].replace("_", " "), task, names, times))
    return found


@dataclass
class Score:
    lags: list[list[float]] = field(default_factory=list)  # Log slowdowns, by task and attempt.
    covered: list[bool] = field(default_factory=list)


class Learned:
    """Uses `rank` and `record`, as any client would. With `noisy`, tasks go to ten reporters in
    turn, and one of them reports random speedups between 1/4 and 4."""

    def __init__(self, memory: Memory, seed: int, noisy: bool = False) -> None:
        self.memory, self.noisy, self.random = memory, noisy, random.Random(seed)
        self.turn = self.random.randrange(REPORTERS)
        self.covered: list[bool] = []

    def begin(self, table: Table, config: Config) -> None:
        self.table, self.turn = table, (self.turn + 1) % REPORTERS
        self.parent = self._record(config, None, table.times[config])

    def choose(self, _: Config, candidates: list[Config]) -> Config:
        table = self.table
        first, *_ = self.memory.rank(
            table.task,
            [table.params(config) for config in candidates],
            hardware=table.hardware,
            language="cuda",
            parent=self.parent.id,
        )
        self.q = first.q
        return candidates[first.index]

    def learn(self, step: Step) -> None:
        ms = self.table.times[step.new]
        if step.speedup:
            self.covered.append(self.q.low <= step.speedup <= self.q.high)
        if ms and self.noisy and self.turn == 0:
            ms = self.parent.latency_ms / 4 ** self.random.uniform(-1, 1)
        child = self._record(step.new, self.parent.id, ms)
        if step.speedup and step.speedup > 1:
            self.parent = child

    def _record(self, config: Config, parent: str | None, ms: float | None):
        report = self.table.report(config, ms, parent=parent)
        return self.memory.record(report, reporter=f"reporter-{self.turn * self.noisy}")


def tasks(kernel: Path, seed: int) -> Iterator[tuple[Table, Config, bool]]:
    """The same for every policy. The flag says whether the task is scored."""
    draws = random.Random(f"{kernel.name} {seed}")
    for place, table in enumerate(draws.sample(tables(kernel), len(tables(kernel)))):
        for _ in range(TASKS):
            yield table, draws.choice(table.working), place > 0


def play(policy, table: Table, config: Config, attempts: int) -> list[float]:
    tried, lags = {config}, []
    policy.begin(table, config)
    for _ in range(attempts):
        if candidates := [other for other in table.neighbours(config) if other not in tried]:
            tried.add(new := policy.choose(config, candidates))
            speedup = table.times[new] and table.times[config] / table.times[new]
            policy.learn(Step(config, new, speedup))
            config = new if speedup and speedup > 1 else config
        lags.append(math.log(table.times[config] / table.best))
    return lags


def run(name: str, kernels: list[Path], seed: int, filled: Path | None) -> dict[str, Score]:
    """Kernels that share a memory take turns, a task at a time."""
    scores: dict[str, Score] = defaultdict(Score)
    with tempfile.TemporaryDirectory() as home:
        if filled:
            shutil.copytree(filled, home, dirs_exist_ok=True)
        with Memory(home) as memory:
            if name in BASELINES:
                policy = BASELINES[name](random.Random(seed))
            else:
                policy = Learned(memory, seed, noisy=name == "noisy")
            queue = [(n, k, task) for k in kernels for n, task in enumerate(tasks(k, seed))]
            for _, kernel, (table, config, scored) in sorted(queue, key=lambda entry: entry[:2]):
                policy.covered = scores[kernel.name].covered if scored else []
                lags = play(policy, table, config, 80 if name == "no memory" else ATTEMPTS)
                if scored:
                    scores[kernel.name].lags.append(lags)
    return scores


def unrelated(kernels: list[Path], count: int, draws: random.Random) -> Iterator[list[Report]]:
    """Runs of other kernels, on the same GPUs and partly in the same op families. A fifth have the
    same params too, which make them faster or slower for reasons of their own."""
    known = [table for kernel in kernels for table in tables(kernel)]
    ops = ["conv2d", "matmul", "softmax", "layer_norm", "sum", "gelu", "attention", "cumsum"]
    for number in range(count // 50):
        table, op = draws.choice(known), draws.choice(ops)
        names = draws.sample(["BLOCK", "TILE", "UNROLL", "WARPS", "STAGES", *table.names], 5)
        space = {name: [2**power for power in range(7)] for name in names}
        if number % 5 == 0:
            space = dict(zip(table.names, table.values, strict=True))
        effect = {(name, v): draws.gauss(0, 0.3) for name, values in space.items() for v in values}
        shape = [2 ** draws.randrange(6, 14) for _ in range(2)]
        where = {
            "task": Task(name=f"other-{number}", ops=[op], shapes=[shape]),
            "hardware": table.hardware,
            "language": "cuda",
            "verdict": "passed",
        }
        best, reports = None, []
        for step in range(50):
            params = {name: draws.choice(values) for name, values in space.items()}
            if best:
                params = best.params | dict([draws.choice(list(params.items()))])
            ms = math.exp(sum(map(effect.get, params.items())) + draws.gauss(0, 0.02))
            keys = {"key": f"{number}-{step}", "parent_key": best and best.key}
            reports.append(Report(**where, **keys, params=params, latency_ms=ms))
            best = reports[-1] if not best or ms < best.latency_ms else best
        yield reports


def summary(runs: list[tuple[int, dict[str, Score]]]) -> dict[str, object]:
    by_seed, by_kernel = defaultdict(list), defaultdict(Score)
    for seed, scores in runs:
        for kernel, score in scores.items():
            by_seed[seed] += score.lags
            by_kernel[kernel].lags += score.lags
            by_kernel[kernel].covered += score.covered

    def curve(lags: list[list[float]]) -> list[float]:
        return [round(math.exp(statistics.fmean(c)), 3) for c in zip(*lags, strict=True)]

    def share(covered: list[bool]) -> float | None:
        return round(statistics.fmean(covered), 3) if covered else None

    seeds = list(zip(*map(curve, by_seed.values()), strict=True))
    return {
        "curve": curve([lags for one in by_seed.values() for lags in one]),
        "error": [round(statistics.stdev(c) / len(c) ** 0.5, 3) for c in seeds if len(c) > 1],
        "covered": share([one for score in by_kernel.values() for one in score.covered]),
        "kernels": {k: [curve(s.lags)[9], share(s.covered)] for k, s in by_kernel.items()},
    }


def cost(kernels: list[Path], filled: Path) -> dict[int, dict[str, float]]:
    """Median ms of each call, beside the unrelated attempts, as those of one kernel pile up.

    `update` is the part of `record` that the value model takes. The rest stores the attempt.
    """
    found, draws, stored = {}, random.Random(0), 0
    kernel = max(kernels, key=lambda kernel: len(tables(kernel)[0].names))
    with Memory(filled) as memory:
        policy = Learned(memory, 0)
        for size in PILES:
            while stored < size:
                memory.record_all(walk(draws.choice(tables(kernel)), f"walk-{stored}", draws))
                stored += 100
            times = defaultdict(list)
            for _ in range(100):
                table = draws.choice(tables(kernel))
                policy.begin(table, config := draws.choice(table.working))
                with timed(times, Memory, "rank"):
                    policy.choose(config, draws.sample(table.working, 100))
                new = draws.choice(table.neighbours(config))
                with timed(times, Memory, "record"), timed(times, record, "learn"):
                    policy.learn(Step(config, new, None))
            times["update"] = times.pop("learn")
            found[size] = {call: round(statistics.median(ms), 2) for call, ms in times.items()}
    return found


def walk(table: Table, key: str, draws: random.Random) -> list[Report]:
    reports, config, parent = [], draws.choice(table.working), None
    for step in range(100):
        new = draws.choice(table.neighbours(config)) if parent else config
        reports.append(table.report(new, table.times[new], key=f"{key}-{step}", parent_key=parent))
        if table.times[new]:
            config, parent = new, reports[-1].key
    return reports


@contextmanager
def timed(times: dict[str, list[float]], owner: object, name: str) -> Iterator[None]:
    real = getattr(owner, name)

    def call(*args, **kwargs):
        start = time.perf_counter()
        found = real(*args, **kwargs)
        times[name].append(1000 * (time.perf_counter() - start))
        return found

    with patch.object(owner, name, call):
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", action="append", choices=PARTS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    kernels = sorted({path.parent for path in arguments.folder.glob("*/*.json*")})
    if not kernels:
        parser.error(f"{arguments.folder} has no KERNEL/GPU.json or KERNEL/GPU.json.gz")
    parts, results = arguments.part or PARTS, {}
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    names = [*(BASELINES if "baselines" in parts else ()), *(p for p in PARTS[1:4] if p in parts)]
    with tempfile.TemporaryDirectory() as filled, ProcessPoolExecutor(arguments.jobs) as pool:
        if {"shared", "cost"} & {*parts}:
            with Memory(filled) as memory:
                for reports in unrelated(kernels, UNRELATED, random.Random(0)):
                    memory.record_all(reports)
        for name in names:
            sets = [kernels] if name == "shared" else [[kernel] for kernel in kernels]
            start = Path(filled) if name == "shared" else None
            runs = [(s, pool.submit(run, name, some, s, start)) for s in seeds for some in sets]
            results[name] = found = summary([(seed, job.result()) for seed, job in runs])
            shown = [n for n in (*SHOWN, 20, 40, 80) if n <= len(found["curve"])]
            line = ", ".join(f"{found['curve'][n - 1]:.3f} after {n}" for n in shown)
            covered = f"; {found['covered']:.1%} covered" if found["covered"] else ""
            print(f"{name}: {line}{covered}", found["kernels"], flush=True)
        if "cost" in parts:
            results["cost"] = cost(kernels, Path(filled))
            print("cost:", results["cost"])
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
