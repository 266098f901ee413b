"""The pages of tasks."""

from fastapi import APIRouter, Request, Response

from memkernel.records import Task
from memkernel.reports import tasks
from memkernel.retrieval import best_kernels
from memkernel.service.http.parameters import Id, Offset, Reader
from memkernel.service.pages import tree
from memkernel.service.pages.rendering import SIZE, Rows, Words, page
from memkernel.store.transaction import Transaction

router = APIRouter()
_ATTEMPTS, _NAMESAKES = 100, 8


@router.get("/tasks")
def listing(request: Request, access: Reader, q: Words = "", offset: Offset = 0) -> Response:
    with access.read() as db:
        found = tasks.listing(db, SIZE + 1, offset, text=q)
        best = {
            row.id: tasks.best_on(db, row.id, device)
            for row in found
            for device, _ in row.devices.most_common(1)
        }
    return page(request.scope, "tasks", rows=Rows(found, offset), q=q, best=best)


@router.get("/tasks/{id}")
def task(
    request: Request, access: Reader, id: Id, on: int = 0, at: Words = "", offset: Offset = 0
) -> Response:
    """`on` chooses the hardware. `at` chooses it too, and the page that has that attempt."""
    with access.read() as db:
        row = tasks.find(db, id)
        groups = tasks.groups(db, row.key)
        facts = {"task": Task(**row.body), "id": row.key, "groups": groups, "at": at}
        facts["namesakes"] = tasks.listing(db, _NAMESAKES, like=row)
        if not groups:
            return page(request.scope, "task", **facts)
        chosen = next((group for group in groups if group.first == on), groups[0])
        group, offset = _holding(db, groups, at) or (chosen, offset)
        offset = min(offset, group.attempts - 1)
        shown = tasks.latest(db, group, _ATTEMPTS, offset)
        best = best_kernels.best(db, *group.conditions)
        untimed = None if best else tasks.last_passed(db, group)
    nodes = tree.lay_out(shown, group.attempts - offset - len(shown) + 1)
    facts |= {"group": group, "nodes": nodes, "offset": offset, "size": _ATTEMPTS}
    return page(request.scope, "task", best=best, untimed=untimed, **facts)


def _holding(
    db: Transaction, groups: list[tasks.Group], attempt: str
) -> tuple[tasks.Group, int] | None:
    for group in groups if attempt else ():
        if (later := tasks.later(db, group, attempt)) is not None:
            return group, later - later % _ATTEMPTS
    return None
