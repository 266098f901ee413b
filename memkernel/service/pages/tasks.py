"""The pages of tasks."""

from fastapi import APIRouter, Request, Response
from sqlmodel import Session

from memkernel.errors import NotFoundError
from memkernel.knowledge import catalogue
from memkernel.knowledge.tables import TaskRow
from memkernel.records import Task
from memkernel.retrieval import comparable
from memkernel.service.pages import tree
from memkernel.service.pages.paging import SIZE, Rows, Words
from memkernel.service.pages.rendering import page
from memkernel.service.parts import Id, Offset, Reader

router = APIRouter()
_ATTEMPTS, _NAMESAKES = 100, 8


@router.get("/tasks")
def tasks(request: Request, access: Reader, q: Words = "", offset: Offset = 0) -> Response:
    with access.memory._database.read() as session:
        found = catalogue.tasks(session, SIZE + 1, offset, text=q)
        best = {
            row.id: comparable.best_on(session, row.id, device)
            for row in found
            for device, _ in row.devices.most_common(1)
        }
    return page(request.scope, "tasks", rows=Rows(found, offset), q=q, best=best)


@router.get("/tasks/{id}")
def task(
    request: Request, access: Reader, id: Id, on: int = 0, at: Words = "", offset: Offset = 0
) -> Response:
    """`on` chooses the hardware. `at` chooses it too, and the page that has that attempt."""
    with access.memory._database.read() as session:
        if not (row := session.get(TaskRow, id)):
            raise NotFoundError(f"No task has the id {id!r}. Check the id and the memory.")
        groups = comparable.groups(session, id)
        named = catalogue.tasks(session, _NAMESAKES + 1, name=row.name)
        facts = {"task": Task(**row.body), "id": id, "groups": groups, "at": at}
        facts["namesakes"] = [other for other in named if other.id != id]
        if not groups:
            return page(request.scope, "task", **facts)
        chosen = next((group for group in groups if group.first == on), groups[0])
        group, offset = _holding(session, groups, at) or (chosen, offset)
        offset = min(offset, group.attempts - 1)
        shown = comparable.latest(session, group, _ATTEMPTS, offset)
        best = comparable.best(session, group)
        untimed = None if best else comparable.last_passed(session, group)
    nodes = tree.lay_out(shown, group.attempts - offset - len(shown) + 1)
    facts |= {"group": group, "nodes": nodes, "offset": offset, "size": _ATTEMPTS}
    return page(request.scope, "task", best=best, untimed=untimed, **facts)


def _holding(
    session: Session, groups: list[comparable.Group], attempt: str
) -> tuple[comparable.Group, int] | None:
    for group in groups if attempt else ():
        if (later := comparable.later(session, group, attempt)) is not None:
            return group, later - later % _ATTEMPTS
    return None
