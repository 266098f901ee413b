"""Lessons from the commits that made a kernel faster."""

from collections.abc import Iterator

from memkernel.code.changes import applied
from memkernel.code.functions import Function, find_kernels
from memkernel.code.statements import whole
from memkernel.errors import InputError
from memkernel.files import decode
from memkernel.ingest import claims, pairs
from memkernel.ingest.git import Commit, Edited, Repository
from memkernel.ingest.intake import Intake
from memkernel.ingest.origin import Origin
from memkernel.records import Example

_MOST_FILES = 30  # A commit that edits more is a sweep, not a lesson.
_SUCCESSOR = 0.55  # The least likeness at which a new kernel is a version of an old one.
_SAVE_EVERY = 50


def read(intake: Intake, repository: Repository) -> None:
    only = intake.tree.path.name if intake.tree.single else None
    if (since := intake.cursors.get("history")) == repository.head:
        return
    commits = repository.commits(since, only)
    for number, commit in enumerate(commits, 1):
        intake.options.progress(f"commit {number:,} of {len(commits):,}")
        found: list[Example] = []
        if claims.intent(commit.message) != "other" and len(commit.files) <= _MOST_FILES:
            for file in commit.files:
                try:
                    found += _examples(intake.origin, repository, commit, file)
                except InputError as error:
                    intake.skip(intake.tree.root / file.path, f"at {commit.id[:10]}: {error}")
        if found or number % _SAVE_EVERY == 0:
            intake.add("history", commit.id, examples=found)
    intake.add("history", repository.head)


def _examples(
    origin: Origin, repository: Repository, commit: Commit, file: Edited
) -> Iterator[Example]:
    path = origin.tree.root / file.path
    after = decode(repository.read(file.new), "it", strict=True)
    if not (news := find_kernels(after, path.suffix)):
        return
    before = decode(repository.read(file.old), "it", strict=True)
    olds = find_kernels(before, path.suffix)
    for_speed = claims.intent(commit.message) == "speed"
    claim, gain = claims.gain(commit.message)
    provenance = origin.of(
        path, after, commit.id, origin="history", claim=claim, claimed_speedup=gain
    )
    # The subject says what was done. A body also says what was not, and what others did.
    subject = commit.message.partition("\n")[0]
    note = subject if for_speed else ""
    for old, new in _versions(olds, news, for_speed):
        here = provenance.model_copy(update={"lines": new.span})
        if techniques := applied(old.code.text, new.code.text, new.language, note, host=False):
            found = pairs.examples(old.name, new.language, old.code, new.code, techniques, here)
            yield from (each for each in found if for_speed or claims.may_mean(subject, each))
        elif for_speed:
            yield from pairs.unnamed(old, new, here)
    if for_speed and olds:
        name, language = olds[-1].name, news[-1].language
        was, now = whole(before, language), whole(after, language)
        techniques = applied(was.text, now.text, language, note, host=True)
        yield from pairs.examples(name, language, was, now, techniques, provenance)


def _versions(
    olds: list[Function], news: list[Function], for_speed: bool
) -> Iterator[tuple[Function, Function]]:
    """Without a word on speed, only a kernel that keeps its name and arguments is compared."""
    unchanged = {old.source for old in olds}
    for new in (new for new in news if new.source not in unchanged and not new.called):
        same = [old for old in olds if (old.name, old.language) == (new.name, new.language)]
        rivals = same or olds[::-1] * for_speed
        old = max(rivals, key=lambda old: pairs.likeness(old, new), default=None)
        if not old or old.code.text == new.code.text:
            continue
        kept = for_speed or old.parameters == new.parameters
        if kept if same else pairs.likeness(old, new) >= _SUCCESSOR:
            yield old, new
