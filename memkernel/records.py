"""Validated, immutable records shared by every layer."""

import math
from datetime import datetime
from statistics import NormalDist
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

Language = Literal["c", "triton", "cuda", "torch"]
Stage = Literal["draft", "repair", "refine"]
Trust = Literal["verified", "reported", "claimed"]
Bottleneck = Literal["memory", "compute", "latency", "occupancy", "launch"]
Outcome = Literal["faster", "slower", "inconclusive"]
# `best` is the best kernel of a run so far, where that is not the parent.
Baseline = Literal["parent", "best", "eager", "compile"]
Verdict = Literal[
    "passed",
    "incorrect",
    "rejected",
    "compile_error",
    "runtime_error",
    "timeout",
    "unsupported",
    "harness_error",
]
# Faults of the task or the machine, which never count against a motif.
BLAMELESS: tuple[Verdict, ...] = ("unsupported", "harness_error")

Z80 = NormalDist().inv_cdf(0.9)  # Deviations from the middle to either end of an 80% interval.
MAX_SOURCE = 1_000_000
SWEEP = "autotune-"  # Begins the name of a run that benchmarked a fixed list of configs.
Name = Annotated[str, Field(min_length=1, max_length=256)]
Text = Annotated[str, Field(max_length=20_000)]
Source = Annotated[str, Field(max_length=MAX_SOURCE)]
Positive = Annotated[float, Field(gt=0)]
Shape = Annotated[tuple[Annotated[int, Field(ge=0, lt=2**63)], ...], Field(max_length=64)]
Params = Annotated[dict[Name, bool | int | float | Name], Field(max_length=256)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data


class Task(Record):
    """What to compute: a description, and the problem file where there is one."""

    name: Name
    ops: Annotated[tuple[Name, ...], Field(max_length=10_000)] = ()
    shapes: Annotated[tuple[Shape, ...], Field(max_length=10_000)] = ()
    dtype: Name | None = None
    source: Source | None = None
    sizes: dict[Name, JsonValue] = Field(
        default={}, description="Overrides of the problem's sizes."
    )
    structure: Name | None = Field(default=None, description="Equal for renamed or resized copies.")
    tags: tuple[Name, ...] = Field(
        default=(), description="Facts from tracing, such as `reduce:inner`."
    )
    flops: int | None = Field(default=None, ge=0)
    bytes: int | None = Field(
        default=None, ge=0, description="Inputs, weights and outputs, once each."
    )


class Kernel(Record):
    """One implementation of a task. The source already holds the values of its params."""

    source: Source
    language: Language
    params: Params = {}


class Speedup(Record):
    parent: Positive | None = None
    eager: Positive | None = None
    compile: Positive | None = None


class Comparison(Record):
    """A kernel timed in turns with one baseline. `low` and `high` bound the speedup at 95%."""

    speedup: Positive
    low: Positive
    high: Positive
    outcome: Outcome
    baseline_ms: Positive


class Failure(Record):
    """What to fix, for a person or a model."""

    check: Name
    input: Text | None = None
    detail: Text | None = Field(
        default=None, description="The worst element, or the compiler's lines."
    )
    reproduce: Text | None = None


class Measurement(Record):
    """The harness's full report, which is what makes an attempt `verified`."""

    host: Name
    version: Name
    threads: int = Field(ge=1)
    seed: int | None = Field(default=None, ge=0, description="Draws the same inputs again.")
    cast: Name | None = Field(default=None, description="The dtype that the problem was cast to.")
    target: Name | None = Field(
        default=None, description="The GPU that it was asked to compile for."
    )
    timeout: Positive | None = None
    tf32: bool = False
    isolation: tuple[Name, ...] = ()
    checks: tuple[Name, ...] = ()
    kind: Literal["custom", "hybrid", "library-only"] | None = None
    generality: Literal["general", "shape-specific"] | None = None
    samples_ms: tuple[Positive, ...] = ()
    faults_per_call: float | None = Field(default=None, ge=0)
    against: dict[Baseline, Comparison] = {}
    failure: Failure | None = None
    notes: tuple[Text, ...] = ()


class Profile(Record):
    """Where a kernel's time goes, or what its compiler said of it."""

    bottleneck: Bottleneck | None = None
    reason: Text | None = None
    kernel: Text | None = Field(default=None, description="The function that the figures describe.")
    metrics: dict[Name, float] = {}
    remarks: tuple[Text, ...] = ()


class Result(Record):
    """What became of one kernel on one machine."""

    verdict: Verdict
    hardware: Name
    toolchain: dict[Name, Name] = {}
    reason: Text | None = None
    ran_on: Literal["device", "interpreter"] | None = None
    latency_ms: Positive | None = None
    speedup: Speedup = Speedup()
    measurement: Measurement | None = None
    profile: Profile | None = None

    @model_validator(mode="after")
    def _only_real_runs_are_timed(self) -> Self:
        if self.latency_ms is not None or self.speedup != Speedup():
            if self.verdict != "passed":
                raise ValueError("latency_ms and speedup need the verdict 'passed'")
            if self.ran_on == "interpreter":
                raise ValueError("latency_ms and speedup cannot come from an interpreter")
        return self

    @property
    def is_full(self) -> bool:
        """Whether it is a whole report of the harness, with the checks and samples behind it."""
        if not (found := self.measurement):
            return False
        checked = found.checks or self.verdict != "passed"
        return bool(checked and (found.samples_ms or self.latency_ms is None))

    @property
    def left_to_library(self) -> bool:
        """Whether PyTorch did all the work, so that the timing says nothing of its own code."""
        return self.measurement is not None and self.measurement.kind == "library-only"

    def outcome(self, baseline: Baseline) -> Outcome | None:
        """The harness's finding against a baseline, or None if it made no such comparison."""
        comparison = self.measurement.against.get(baseline) if self.measurement else None
        return comparison.outcome if comparison else None


class Generation(Record):
    """The model call that wrote a kernel. An unknown price is None, not zero."""

    model: Name
    prompt: Source
    reply: Source
    finish: Literal["cut off", "refused"] | None = None
    input_tokens: int | None = Field(default=None, ge=0)
    output_tokens: int | None = Field(default=None, ge=0)
    dollars: float | None = Field(default=None, ge=0)


class Report(Result):
    """An attempt as it is handed to `record`."""

    task: Task
    language: Language
    source: Source | None = None
    params: Params = {}
    key: Name | None = Field(default=None, description="Makes a retry harmless.")
    run: Name | None = None
    stage: Stage | None = Field(default=None, description="By default, it follows from the parent.")
    parent: Name | None = None
    parent_key: Name | None = Field(default=None, description="Names the parent by its key.")
    rewound: bool = Field(default=False, description="The parent was made by undoing this kernel.")
    suggestion: Name | None = None
    applied: tuple[Name, ...] = Field(
        default=(), description="Ids of the motifs that were applied."
    )
    generation: Generation | None = None


class Attempt(Report):
    """The episodic record. Failures are attempts too."""

    id: Name
    created: datetime
    reporter: Name
    trust: Trust
    retracted: bool = False

    @model_validator(mode="before")
    @classmethod
    def _say_how_to_reproduce(cls, data: Any) -> Any:
        # Here, because the command names the id, which the harness could not know.
        match data:
            case {"id": id, "measurement": {"failure": dict(failure)} as measurement}:
                failure = failure | {"reproduce": f"memkernel verify {id}"}
                return {**data, "measurement": {**measurement, "failure": failure}}
        return data


class Provenance(Record):
    origin: Literal["starter", "attempt", "history", "ladder", "rewind", "written", "repository"]
    attempt: Name | None = None
    reporter: Name | None = None
    repository: Text | None = None
    commit: Name | None = None
    path: Text | None = None
    lines: tuple[int, int] | None = None
    licence: Name | None = None
    claim: Text | None = Field(default=None, description="What its author said of the change.")
    claimed_speedup: Positive | None = None


class Lesson(Record):
    """A motif as it is written, before the memory has given it an id."""

    technique: Name
    title: Name
    language: Language
    stage: Stage = "refine"
    symptom: Text = ""
    requires: tuple[Name, ...] = Field(default=(), description="Tags that must all be present.")
    excludes: tuple[Name, ...] = Field(default=(), description="Tags that must all be absent.")
    before: Text
    after: Text
    avoid: Text = Field(default="", description="When not to use it.")
    rewrite: tuple[dict[str, JsonValue], ...] = Field(
        default=(), description="Steps that apply it."
    )
    provenance: Provenance = Provenance(origin="written")


class Wording(Record):
    """A change to the words and preconditions of a motif. What is left out stays."""

    title: Name | None = None
    symptom: Text | None = None
    requires: tuple[Name, ...] | None = None
    excludes: tuple[Name, ...] | None = None
    avoid: Text | None = None


class Motif(Lesson):
    """One bad-to-good lesson."""

    id: Name
    version: int = 1
    retracted: bool = False


class Example(Lesson):
    """One sighting of a lesson, with its own code and provenance."""

    tags: tuple[Name, ...] = Field(default=(), description="Those of the kernel before the change.")


class FoundKernel(Record):
    """A kernel in a repository, with the functions that it calls from its own file."""

    id: Name | None = None
    name: Name
    language: Language
    source: Source
    techniques: tuple[Name, ...] = ()
    provenance: Provenance


class Extract(Record):
    """What one part of an ingested repository or file yielded. Its reports are `claimed`."""

    location: Text
    part: Text
    cursor: Name | None = Field(default=None, description="How far the part has now been read.")
    kernels: tuple[FoundKernel, ...] = ()
    examples: tuple[Example, ...] = ()
    reports: tuple[Report, ...] = ()
    tasks: tuple[Task, ...] = Field(default=(), description="Those that come with no attempt.")


class Added(Record):
    kernels: int = 0
    motifs: int = 0
    examples: int = 0
    attempts: int = 0
    tasks: int = Field(default=0, description="Those that came with no attempt.")
    duplicates: int = 0


class Q(Record):
    """A forecast. `low` and `high` bound the next attempt's speedup over its parent at 80%."""

    speedup: Positive
    low: Positive
    high: Positive
    p_valid: float = Field(ge=0, le=1)

    @classmethod
    def of_logs(cls, low: float, speedup: float, high: float, p_valid: float) -> Self:
        # Rounded, so that processes whose BLAS differs in the last bit still agree.
        low, speedup, high = (max(round(math.exp(log), 4), 1e-4) for log in (low, speedup, high))
        return cls(
            speedup=speedup, low=low, high=high, p_valid=round(min(max(p_valid, 0.02), 0.99), 4)
        )

    def expected_improvement(self) -> float:
        """The mean gain in log speed, given that a slower or invalid attempt is not kept."""
        mean = math.log(self.speedup)
        # Half the spread: at its full width, a short run would do nothing but explore.
        spread = math.log(self.high / self.low) / (2 * Z80) / 2
        if spread <= 0:
            return self.p_valid * max(mean, 0)
        normal = NormalDist()
        gain = mean * normal.cdf(mean / spread) + spread * normal.pdf(mean / spread)
        return self.p_valid * max(gain, 0)


class Evidence(Record):
    wins: int = 0
    losses: int = 0
    tasks: int = 0
    examples: int = Field(default=0, description="Sightings in ingested repositories.")


class Item(Record):
    motif: Motif
    q: Q
    evidence: Evidence
    why: str


class Suggestion(Record):
    """One logged retrieval."""

    id: Name
    items: tuple[Item, ...] = ()
    kernels: tuple[Attempt, ...] = Field(
        default=(), description="The best for this task or its nearest."
    )
    pitfalls: tuple[Attempt, ...] = Field(
        default=(), description="Failures and regressions met there."
    )


class Value(Record):
    """A motif's forecast and record at one stage, on one device or, if that is null, on any."""

    hardware: str | None = None
    stage: Stage
    q: Q
    wins: int
    losses: int
    inconclusive: int
    claimed: int = Field(description="Results from files or from rewinding: no wins or losses.")


class Appraisal(Record):
    """Where a motif pays, and where it does not."""

    values: tuple[Value, ...]
    wins: tuple[Attempt, ...] = Field(description="The latest first.")
    counter_examples: tuple[Attempt, ...] = Field(description="It was slower there, or failed.")


class Retracted(Record):
    """What went when all of one reporter's work was withdrawn."""

    attempts: int
    motifs: int
    edits: int


class Ranked(Record):
    index: int
    q: Q
