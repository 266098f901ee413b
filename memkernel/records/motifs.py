"""Motifs, the changes that they come from, and what ingesting finds."""

from typing import Literal

from pydantic import Field, JsonValue

from memkernel.records.attempts import Report, Task
from memkernel.records.base import Language, Name, Positive, Record, Source, Stage, Text


class Change(Record):
    """What was read from the sources of a parent and its child."""

    edited: bool = Field(default=False, description="More than the values of params changed.")
    before: str = ""
    after: str = ""
    techniques: tuple[Name, ...] = Field(default=(), description="Those that the edit adds.")
    cured: tuple[str, ...] = Field(default=(), description="The `has:` tags that it removes.")
    rewrite: tuple[dict[str, JsonValue], ...] = ()
    explained: dict[Name, Name] = Field(default={}, description="Known motifs, by technique.")
    credited: tuple[Name, ...] = Field(default=(), description="As it was credited before.")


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


class Retracted(Record):
    """What went when all of one reporter's work was withdrawn."""

    attempts: int
    motifs: int
    edits: int
