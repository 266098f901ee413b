"""The pages of the kernels that were found in ingested repositories."""

from fastapi import APIRouter, Request, Response

from memkernel.service.http.parameters import Id, Offset, Reader
from memkernel.service.pages.rendering import SIZE, Rows, Words, page

router = APIRouter()


@router.get("/kernels")
def kernels(request: Request, access: Reader, q: Words = "", offset: Offset = 0) -> Response:
    found = access.memory.kernels(technique=q.strip() or None, limit=SIZE + 1, offset=offset)
    return page(request.scope, "kernels", rows=Rows(found, offset), q=q)


@router.get("/kernels/{id}")
def kernel(request: Request, access: Reader, id: Id) -> Response:
    return page(request.scope, "kernel", kernel=access.memory.kernel(id))
