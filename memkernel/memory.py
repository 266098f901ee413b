"""`Memory`: suggest before an attempt, record after it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, ParamSpec, Self, TypeVar

from pydantic import ConfigDict, Field, ValidationError, validate_call
from sqlmodel import Session

from memkernel.errors import InputError
from memkernel.knowledge import attempts, distil, entries, extracts, motifs
from memkernel.knowledge.counts import count
from memkernel.knowledge.database import Database, find, matches, only
from memkernel.knowledge.hardware import read_hardware
from memkernel.knowledge.payoff import payoff
from memkernel.knowledge.tables import AttemptRow, FoundRow, MotifRow
from memkernel.records import (
    Added,
    Appraisal,
    Attempt,
    Evidence,
    Example,
    Extract,
    FoundKernel,
    Language,
    Lesson,
    Motif,
    Name,
    Params,
    Profile,
    Ranked,
    Report,
    Result,
    Retracted,
    Source,
    Suggestion,
    Task,
    Text,
    Trust,
    Verdict,
    Wording,
)
from memkernel.retrieval import learning, params, restoring, retracting
from memkernel.retrieval.appraisal import appraise
from memkernel.retrieval.cards import Cards
from memkernel.retrieval.question import Question
from memkernel.retrieval.search import Search
from memkernel.retrieval.suggest import suggest
from memkernel.retrieval.values import Values
from memkernel.settings import Settings
from memkernel.summaries import MAX_WINDOW, WINDOW, Payoff, Statistics

Count = Annotated[int, Field(ge=0, lt=2**31)]
P = ParamSpec("P")
R = TypeVar("R")


def _checked(method: Callable[P, R]) -> Callable[P, R]:
    """Holds a method's arguments to their annotations."""
    validated = validate_call(config=ConfigDict(defer_build=True, allow_inf_nan=False))(method)
    names = method.__code__.co_varnames

    @wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return validated(*args, **kwargs)
        except ValidationError as error:
            first = error.errors()[0]
            argument, *path = first["loc"] or ("arguments",)
            name = names[argument] if isinstance(argument, int) else argument
            place = ".".join(map(str, [name, *path]))
            raise InputError(f"Bad {place}: {first['msg']}.", place) from error

    return call


class Memory:
    """A memory, in a data folder or in PostgreSQL. Threads and processes may share it.

    With no arguments it is where the `MEMKERNEL_` settings say. Given `home` or `database_url`, it
    takes no URL from them, so that a scratch memory never reaches a team's servers.
    It never executes source. Wherever an id is taken, a unique prefix of it will do.
    """

    def __init__(
        self,
        home: str | Path | None = None,
        *,
        database_url: str | None = None,
        chroma_url: str | None = None,
    ) -> None:
        given: dict[str, Any] = {} if home is None else {"home": Path(home)}
        if given or database_url:
            given["database_url"] = database_url
        if given or chroma_url:
            given["chroma_url"] = chroma_url
        settings = Settings(**given)
        self._database = Database.of(settings)
        motifs.load_starters(self._database)
        self._search = Search(self._database, settings)
        self._values = Values()
        self._cards = Cards(self._values)
        self._reporter = "local"
        self._most: Trust = "verified"

    def _acting(self, reporter: str, most: Trust) -> Self:
        """The same memory, with a name on all it writes, and no result trusted above `most`."""
        view = copy.copy(self)
        view._reporter, view._most = reporter, most
        return view

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._search.close()
        self._database.close()

    @_checked
    def suggest(
        self,
        text: Source | None = None,
        *,
        task: Task | None = None,
        source: Source | None = None,
        hardware: Name | None = None,
        language: Language | None = None,
        parent: Name | None = None,
        profile: Profile | None = None,
        error: Source | None = None,
        k: Annotated[int, Field(ge=1, le=1000)] = 5,
    ) -> Suggestion:
        """Motifs to try next, and the best kernels and pitfalls of this task or its nearest."""
        question = Question(
            text=text,
            task=task,
            source=source,
            hardware=hardware,
            language=language,
            parent=parent,
            profile=profile,
            error=error,
            k=k,
        )
        return suggest(self._database, self._search, self._cards, question, self._reporter)

    @_checked
    def rank(
        self,
        task: Task,
        candidates: Sequence[Params],
        *,
        hardware: Name,
        language: Language,
        parent: Name | None = None,
    ) -> list[Ranked]:
        """Orders params, the one to try next first. What a candidate omits, it inherits."""
        with self._database.read() as session:
            origin = _attempt(session, parent, "parent") if parent else None
            return params.rank(session, task, candidates, hardware, language, origin)

    @_checked
    def record(self, report: Report, *, reporter: Name | None = None) -> Attempt:
        """Stores an attempt and learns from it. A retry with the same key changes nothing."""
        with self._database.write(self._reporter) as session:
            batch = learning.record_all(session, [report], reporter or self._reporter, self._most)
            return batch.view(batch.ids[0])

    @_checked
    def record_all(self, reports: Sequence[Report]) -> list[Attempt]:
        """Stores all or none, far quicker than one by one. `parent_key` can name an earlier one."""
        with self._database.write(self._reporter) as session:
            batch = learning.record_all(session, reports, self._reporter, self._most)
            return [batch.view(id) for id in batch.ids]

    @_checked
    def confirm(self, id: Name, result: Result) -> Attempt:
        """Adds a second measurement of an attempt, which then stands in place of the first."""
        with self._database.write(self._reporter) as session:
            row = find(session, AttemptRow, id)
            if read_hardware(result.hardware).device != row.device:
                raise InputError(
                    f"{row.id} ran on {row.report['hardware']}, not {result.hardware}. "
                    "Record this result as a new attempt.",
                    "hardware",
                )
            body = result.model_dump(mode="json", include=set(Result.model_fields))
            verified = result.is_full and self._most == "verified"
            attempts.add_fact(session, row.id, "confirm" if verified else "report", body)
            return learning.relearn(session, row)

    @_checked
    def retract(self, id: Name, reason: Text = "") -> Attempt | Motif:
        """Withdraws a motif, or leaves the values as if an attempt had never been recorded."""
        with self._database.write(self._reporter) as session:
            rows = matches(session, AttemptRow, id) + matches(session, MotifRow, id)
            row = only(rows, "attempt or motif", id)
            if not row.retracted:
                attempts.add_fact(session, row.id, "retract", {"reason": reason})
            if isinstance(row, AttemptRow):
                return learning.relearn(session, row)
            row.retracted = True
            return motifs.view(row)

    @_checked
    def retract_reporter(self, reporter: Name, reason: Text = "") -> Retracted:
        """Withdraws its attempts and the motifs that it added, and undoes its edits of others."""
        return retracting.retract_reporter(self._database, reporter, reason, self._reporter)

    def statistics(self) -> Statistics:
        with self._database.read() as session:
            return count(session)

    @_checked
    def payoff(self, *, last: Annotated[int, Field(ge=1, le=MAX_WINDOW)] = WINDOW) -> Payoff:
        """Whether memory is paying, from the `last` attempts that the team measured itself."""
        with self._database.read() as session:
            return payoff(session, last)

    @_checked
    def attempt(self, id: Name) -> Attempt:
        with self._database.read() as session:
            return _attempt(session, id)

    @_checked
    def motif(self, id: Name) -> Motif:
        with self._database.read() as session:
            return motifs.view(find(session, MotifRow, id))

    @_checked
    def attempts(
        self,
        *,
        text: Name | None = None,
        task: Name | None = None,
        hardware: Name | None = None,
        language: Language | None = None,
        reporter: Name | None = None,
        run: Name | None = None,
        verdict: Verdict | None = None,
        motif: Name | None = None,
        limit: Count = 50,
        offset: Count = 0,
    ) -> list[Attempt]:
        """Attempts that have not been retracted, newest first. `task` is a task's name, and `text`
        a part of one."""
        device = read_hardware(hardware).device if hardware else None
        equal = {"device": device, "language": language, "reporter": reporter}
        with self._database.read() as session:
            return attempts.listing(
                session, text, task, motif, limit, offset, run=run, verdict=verdict, **equal
            )

    @_checked
    def motifs(
        self,
        *,
        text: Name | None = None,
        language: Language | None = None,
        technique: Name | None = None,
        attempt: Name | None = None,
        limit: Count = 1000,
        offset: Count = 0,
    ) -> list[Motif]:
        """Motifs that have not been retracted, oldest first. `attempt` is an example of them, and
        each word of `text` is in their technique, title or symptom."""
        with self._database.read() as session:
            example = find(session, AttemptRow, attempt, "attempt").id if attempt else None
            return motifs.listing(
                session, text, example, limit, offset, language=language, technique=technique
            )

    @_checked
    def evidence(self, motif_id: Name) -> Evidence:
        with self._database.read() as session:
            id = find(session, MotifRow, motif_id).id
            return distil.tallies(session, [id])[id].evidence()

    @_checked
    def appraisal(
        self, motif_id: Name, *, limit: Annotated[int, Field(ge=1, le=1000)] = 5
    ) -> Appraisal:
        """A motif's values by hardware and stage, and its latest `limit` wins and losses."""
        with self._database.read() as session:
            row = find(session, MotifRow, motif_id)
            motif = motifs.view(session.get_one(MotifRow, row.merged_into or row.id))
            return appraise(session, self._values, motif, limit)

    @_checked
    def add_motif(self, lesson: Lesson) -> Motif:
        """Adding the same lesson again returns the same motif."""
        with self._database.write(self._reporter) as session:
            return motifs.view(motifs.add(session, lesson))

    @_checked
    def revise_motif(self, id: Name, wording: Wording) -> Motif:
        """Gives a motif a new version. Its code, its rewrite and its evidence stay."""
        with self._database.write(self._reporter) as session:
            row = find(session, MotifRow, id)
            lesson = Lesson(**row.body | wording.model_dump(exclude_none=True))
            return motifs.view(motifs.save(session, row.id, lesson))

    @_checked
    def examples(self, motif_id: Name, *, limit: Count = 50, offset: Count = 0) -> list[Example]:
        """Where a motif has been seen or has won, oldest first."""
        with self._database.read() as session:
            return extracts.examples(session, find(session, MotifRow, motif_id).id, limit, offset)

    @_checked
    def kernel(self, id: Name) -> FoundKernel:
        with self._database.read() as session:
            return extracts.view(find(session, FoundRow, id))

    @_checked
    def kernels(
        self, *, technique: Name | None = None, limit: Count = 50, offset: Count = 0
    ) -> list[FoundKernel]:
        """The kernels of ingested repositories, oldest first."""
        with self._database.read() as session:
            return extracts.kernels(session, technique, limit, offset)

    @_checked
    def add_extract(self, extract: Extract) -> Added:
        """Stores all of it, with its cursor, or none. What is known already is only counted."""
        with self._database.write(self._reporter) as session:
            counts = extracts.add(session, extract)
            for task in extract.tasks:
                counts["tasks" if attempts.store_task(session, task)[1] else "duplicates"] += 1
            batch = learning.record_all(session, extract.reports, self._reporter, "claimed")
        counts.update(attempts=len(batch.new), duplicates=len(batch.ids) - len(batch.new))
        return Added(**counts)

    @_checked
    def cursors(self, location: Text) -> dict[str, str]:
        """How far each part of a repository or file has been ingested."""
        with self._database.read() as session:
            return extracts.cursors(session, location)

    def export(self) -> Iterator[entries.Entry]:
        """One snapshot of all but tokens and jobs. An entry follows those that it refers to."""
        with self._database.read() as session:
            yield from entries.read(session)

    @_checked
    def restore(self, exported: Sequence[entries.Entry], *, keep_trust: bool = False) -> Added:
        """Stores all of these or none. Without `keep_trust`, their attempts are `claimed`."""
        with self._database.write(self._reporter) as session:
            return Added(**restoring.restore(session, exported, keep_trust))


def _attempt(session: Session, id: str, field: str | None = None) -> Attempt:
    return attempts.view(session, find(session, AttemptRow, id, field))
