"""The whole memory as a stream of entries, which are the lines of an export."""

from collections.abc import Iterator
from heapq import merge
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, Field, JsonValue, model_validator
from sqlalchemy import exists
from sqlmodel import Session, col, select

from memkernel.knowledge import extracts
from memkernel.knowledge.tables import (
    AttemptRow,
    CreditRow,
    ExampleRow,
    FactRow,
    FoundRow,
    KernelRow,
    MotifRow,
    SuggestionRow,
    TaskRow,
    VersionRow,
)
from memkernel.records import (
    Attempt,
    Example,
    FoundKernel,
    Lesson,
    Name,
    Record,
    Report,
    Result,
    Stage,
    Task,
    Trust,
)

Object = dict[str, JsonValue]
_PAGE = 1000


class Version(Record):
    created: AwareDatetime
    reporter: Name
    lesson: Lesson


class MotifEntry(Record):
    type: Literal["motif"]
    id: Name
    versions: tuple[Version, ...] = Field(min_length=1)
    withdrawn: bool = False


class KernelEntry(Record):
    type: Literal["kernel"]
    kernel: FoundKernel


class TaskEntry(Record):
    """A task with no attempt. The others come with their attempts."""

    type: Literal["task"]
    task: Task


class SuggestionEntry(Record):
    type: Literal["suggestion"]
    id: Name
    created: AwareDatetime
    reporter: Name
    question: Object
    shown: list[Object]
    passed_over: list[Object]

    @model_validator(mode="after")
    def _names_its_motifs(self) -> Self:
        if not all(isinstance(item.get("motif"), str) for item in self.shown):
            raise ValueError("each item shown must name its motif")
        return self


class AttemptEntry(Record):
    type: Literal["attempt"]
    id: Name
    created: AwareDatetime
    reporter: Name
    trust: Trust
    stage: Stage
    report: Report
    standing: Object = Field(description="The fields as they stand now, after all its facts.")
    # Which motif a diff shows depends on the motifs that there were at the time.
    credited: tuple[Name, ...] = ()

    def attempt(self) -> Attempt:
        fields: dict[str, Any] = dict(self.report) | self.standing
        return Attempt(**fields, id=self.id, created=self.created, reporter=self.reporter)


class FactEntry(Record):
    type: Literal["fact"]
    subject: Name
    created: AwareDatetime
    reporter: Name
    kind: Literal["confirm", "report", "claim", "retract"]
    body: Object

    @model_validator(mode="after")
    def _confirms_with_a_result(self) -> Self:
        if self.kind != "retract":
            Result.model_validate(self.body)
        return self


class ExampleEntry(Record):
    type: Literal["example"]
    id: Name
    motif: Name
    attempt: Name | None = None
    example: Example


Entry = Annotated[
    MotifEntry
    | KernelEntry
    | TaskEntry
    | SuggestionEntry
    | AttemptEntry
    | FactEntry
    | ExampleEntry,
    Field(discriminator="type"),
]


def read(session: Session) -> Iterator[Entry]:
    for motif in _rows(session, select(MotifRow).order_by(col(MotifRow.seq))):
        history = select(VersionRow).filter_by(motif=motif.id).order_by(col(VersionRow.version))
        versions = tuple(
            Version(created=row.created, reporter=row.reporter, lesson=row.body)
            for row in _rows(session, history)
        )
        yield MotifEntry(type="motif", id=motif.id, versions=versions, withdrawn=motif.withdrawn)
    for row in _rows(session, select(FoundRow).order_by(col(FoundRow.seq))):
        yield KernelEntry(type="kernel", kernel=extracts.view(row))
    untried = select(TaskRow.body).where(~exists().where(col(AttemptRow.task) == TaskRow.id))
    for row in _rows(session, untried.order_by(col(TaskRow.seq))):
        yield TaskEntry(type="task", task=row.body)
    for row in _rows(session, select(SuggestionRow).order_by(col(SuggestionRow.created))):
        yield SuggestionEntry(type="suggestion", **row._mapping)
    # In their true order, since an attempt is read against its parent as that stood at the time.
    for _, entry in merge(_attempts(session), _facts(session), key=lambda pair: pair[0]):
        yield entry
    for row in _rows(session, select(ExampleRow).order_by(col(ExampleRow.seq))):
        yield ExampleEntry(
            type="example", id=row.id, motif=row.motif, attempt=row.attempt, example=row.body
        )


def _rows(session: Session, query: Any) -> Any:
    """Plain rows, streamed: the session would hold on to every object that it made."""
    return session.connection().execute(query, execution_options={"yield_per": _PAGE})


def _attempts(session: Session) -> Iterator[tuple[int, Entry]]:
    query = select(AttemptRow, KernelRow.source, KernelRow.params, TaskRow.body)
    query = query.join_from(AttemptRow, KernelRow).join_from(AttemptRow, TaskRow)
    for page in _rows(session, query.order_by(col(AttemptRow.seq))).partitions():
        credited: dict[str, list[str]] = {row.id: [] for row in page}
        applied = col(CreditRow.attempt).in_(credited) & (col(CreditRow.finding) != "ignored")
        for credit in _rows(session, select(CreditRow).where(applied)):
            credited[credit.attempt] += credit.named
        for row in page:
            entry = AttemptEntry(
                type="attempt",
                id=row.id,
                created=row.created,
                reporter=row.reporter,
                trust=row.reported_trust,
                stage=row.stage,
                report=Report(**row.report, task=row.body, source=row.source, params=row.params),
                standing=row.standing,
                credited=tuple(sorted(credited[row.id])),
            )
            yield row.seq, entry


def _facts(session: Session) -> Iterator[tuple[int, Entry]]:
    for row in _rows(session, select(FactRow).order_by(col(FactRow.seq))):
        fields = dict(row._mapping)
        yield fields.pop("seq"), FactEntry(type="fact", **fields)
