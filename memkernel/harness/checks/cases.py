"""The inputs that a kernel is checked on, and what the reference makes of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from memkernel.harness.checks.compare import Expected
from memkernel.harness.checks.tensors import Bundle
from memkernel.harness.sandbox.process import Cell, Process
from memkernel.harness.sandbox.wire import KernelError, Message
from memkernel.harness.sizes import Sizes

GIVEN, OTHER_WEIGHTS = "the task's inputs", "other weights"
# Name: scale, and whether signs are random.
_KINDS = {
    GIVEN: (1, False),
    OTHER_WEIGHTS: (1, False),
    "inputs with random signs": (1, True),
    "negated inputs": (-1, False),
    "inputs times 200": (200, False),
    "inputs times -200": (-200, False),
    "inputs times 0.001": (0.001, False),
}


@dataclass(frozen=True)
class Case:
    name: str
    inputs: Bundle
    weights: Bundle
    outputs: list[Expected]
    written: dict[int, Expected]  # the inputs that the reference itself changes


class TaskError(KernelError):
    """A fault of the problem, which says nothing about any kernel."""

    def __init__(self, reason: str, detail: str | None = None) -> None:
        super().__init__("unsupported", "problem", reason, detail)


class Reference:
    """The problem at one set of sizes, running in a process of its own."""

    def __init__(
        self, cell: Cell, scratch: Path, source: str, sizes: Sizes, dtype: str | None, seed: int
    ) -> None:
        self.sizes, self.dtype, self.seed = dict(sizes), dtype, seed
        self._cell, self._scratch, self._source = cell, scratch, source
        self._start()
        self._cases: dict[str, Case] = {}
        self._skipped = set() if self.weights.tensors else {OTHER_WEIGHTS}
        # A case holds the inputs, and the outputs twice over, once in float64.
        kept = 5 * len(_KINDS) * self.facts["task"]["bytes"]
        self._keep = self.facts["need"] + kept < cell.memory

    def _start(self) -> None:
        self.process = Process(self._cell, "reference", self._scratch)
        try:
            setting = {"sizes": self.sizes, "dtype": self.dtype, "memory": self._cell.memory}
            self.facts = self.ask("load", source=self._source, **setting)
            self.init = Bundle.read(self.process, self.facts["init"])
            self.weights = Bundle.read(self.process, self.facts["weights"])
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.process.close()

    def ask(self, step: str, **arguments: object) -> Message:
        try:
            return self.process.ask(step, **arguments)
        except KernelError as error:
            raise TaskError(error.reason, error.detail) from None

    def case(self, name: str) -> Case:
        if name in self._cases:
            return self._cases[name]
        scale, signs = _KINDS[name]
        other = name == OTHER_WEIGHTS
        seed = self.seed + list(_KINDS).index(name)
        reply = self.ask("case", seed=seed, scale=scale, signs=signs, other_weights=other)
        case = self._read(name, reply)
        if self._keep or name == GIVEN:
            self._cases[name] = case
        return case

    def cases(self) -> Iterator[Case]:
        for name in _KINDS:
            if name in self._skipped:
                continue
            try:
                yield self.case(name)
            except TaskError:
                # A reference may refuse values outside its domain, as binary cross entropy does.
                if name == GIVEN or not self.process.alive:
                    raise
                self._skipped.add(name)
                if self._cell.device == "cuda":  # where a refusal is a sticky error
                    self.close()
                    self._start()

    @cached_property
    def typical(self) -> list[float]:
        """Each output's RMS on the task's usual inputs."""
        usual = [case for case, _ in zip(self.cases(), range(2), strict=False)]
        by_output = zip(*(case.outputs for case in usual), strict=True)
        return [max(output.rms for output in outputs) for outputs in by_output]

    @cached_property
    def ignores_inputs(self) -> bool:
        given = self.case(GIVEN).outputs
        return all(
            np.array_equal(first.own, other.own, equal_nan=True)
            for case in self.cases()
            if case.name != OTHER_WEIGHTS
            for first, other in zip(given, case.outputs, strict=True)
        )

    def mix(self) -> Bundle:
        """Input values that no kernel has seen."""
        return Bundle.read(self.process, self.ask("mix")["inputs"])

    def solve_mix(self) -> Case:
        return self._read("new values in a timed call", self.ask("solve_mix"))

    def _read(self, name: str, reply: Message) -> Case:
        inputs, weights, own, exact = (
            Bundle.read(self.process, reply[part]) for part in ("inputs", "weights", "own", "exact")
        )
        pairs = zip(own.tensors, exact.tensors, strict=True)
        outputs = [Expected(*pair, strict=name == GIVEN) for pair in pairs]
        weights = weights if name == OTHER_WEIGHTS else self.weights
        count = len(outputs) - len(reply["written"])
        written = dict(zip(reply["written"], outputs[count:], strict=True))
        return Case(name, inputs, weights, outputs[:count], written)
