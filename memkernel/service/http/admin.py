"""The routes for jobs, tokens, and the memory as a whole."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from memkernel.records import Added, Record, Retracted
from memkernel.records.entries import Entry
from memkernel.records.service import Issued, Job, Page, Retraction, Token, Work
from memkernel.service.http.parameters import (
    Admin,
    Id,
    Limit,
    Offset,
    Reader,
    Runner,
    example,
    page,
)

router = APIRouter(prefix="/v1")
_VERIFY = {"kind": "verify", "problem": "class Model: ...", "kernel": "class ModelNew: ..."}


class Restoration(Record):
    exported: tuple[Entry, ...]
    keep_trust: bool = False


@router.post("/jobs", status_code=202)
def submit(access: Runner, work: Annotated[Work, example(**_VERIFY)]) -> Job:
    """Answers at once. Jobs run one at a time, and go on after a restart."""
    return access.submit(work)


@router.get("/jobs")
def jobs(access: Reader, limit: Limit = 50, offset: Offset = 0) -> Page[Job]:
    """Newest first."""
    return page(access.service.jobs.jobs(limit, offset), limit, offset)


@router.get("/jobs/{id}")
def job(access: Reader, id: Id) -> Job:
    return access.job(id)


@router.post("/jobs/{id}/cancel")
def cancel(access: Runner, id: Id) -> Job:
    """What it has recorded stays. Another's needs an admin."""
    access.require_own(access.job(id).reporter)
    cancelled = access.service.jobs.cancel(id)
    access.service.runner.stir()
    return cancelled


@router.post("/tokens")
def create_token(
    access: Admin, token: Annotated[Token, example(name="ci", role="write")]
) -> Issued:
    return access.service.tokens.create_token(token.name, token.role)


@router.get("/tokens")
def tokens(access: Admin) -> Page[Issued]:
    return Page(items=access.service.tokens.tokens())


@router.delete("/tokens/{id}")
def revoke_token(access: Admin, id: Id) -> Issued:
    """`id` is its name."""
    return access.service.tokens.revoke_token(id)


@router.post("/tokens/{id}/retract")
def retract_reporter(access: Admin, id: Id, why: Retraction | None = None) -> Retracted:
    """Withdraws its attempts and the motifs that it added, and undoes its edits of others."""
    return access.memory.retract_reporter(id, why.reason if why else "")


@router.get("/export", response_class=StreamingResponse)
def export(access: Reader) -> StreamingResponse:
    """One snapshot of the memory, an entry a line, without an export file's first and last."""

    def chunks() -> Iterator[str]:
        lines = (e.model_dump_json(ensure_ascii=True) + "\n" for e in access.memory.export())
        while chunk := "".join(islice(lines, 200)):
            yield chunk

    return StreamingResponse(chunks(), media_type="application/jsonl")


@router.post("/restore")
def restore(access: Admin, given: Restoration) -> Added:
    """Merges an export's entries. They name their own reporters, so this needs an admin."""
    return access.memory.restore(given.exported, keep_trust=given.keep_trust)
