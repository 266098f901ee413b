"""The one shape of an error: JSON for a client, and a page for a browser."""

from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import Scope

from memkernel.records.service import Problem
from memkernel.service.pages.rendering import error_page
from memkernel.service.pages.visits import wants_page

_CODES = {400: "malformed", 401: "unauthorised", 413: "too_large", 422: "invalid", 429: "too_fast"}
_CODES |= {500: "internal", 503: "unavailable"}


def problem(
    scope: Scope, status: int, message: str, field: str | None = None, code: str = ""
) -> Response:
    if wants_page(scope):
        return error_page(scope, status, message)
    code = code or _CODES.get(status) or HTTPStatus(status).name.lower()
    body = Problem(error=message.encode(errors="replace").decode(), code=code, field=field)
    return JSONResponse(body.model_dump(), status)


def refusal(scope: Scope, error: HTTPException) -> Response:
    response = problem(scope, error.status_code, error.detail)
    response.headers.update(error.headers or {})
    return response
