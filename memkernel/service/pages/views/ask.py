"""The page that asks what to try next."""

from typing import Any

from fastapi import APIRouter, Request, Response

from memkernel.code.source import detect_language
from memkernel.errors import InputError
from memkernel.identity.ops import ops_called
from memkernel.records import MAX_SOURCE
from memkernel.reports import catalogue
from memkernel.service.access import Access
from memkernel.service.http.parameters import Reader
from memkernel.service.pages.rendering import page
from memkernel.service.pages.visits import Form

router = APIRouter()
_OPTIONAL = "hardware", "language", "error", "parent"
_COMMON = "H100", "A100", "B200", "MI300X", "CPU"
_ITEMS = 8


@router.get("/ask")
def form(request: Request, access: Reader) -> Response:
    return _page(request, access, {})


@router.post("/ask")
def ask(request: Request, access: Reader, form: Form) -> Response:
    given: dict[str, Any] = {name: form.get(name, "").strip() or None for name in _OPTIONAL}
    try:
        given |= _read(form.get("question", ""))
        if not (given.keys() - _OPTIONAL or given["error"] or given["parent"]):
            raise InputError("There is nothing to go on. Paste a kernel, a question or an error.")
        suggestion = access.memory.suggest(**given, k=_ITEMS)
    except InputError as error:
        return _page(request, access, form, 422, problem=str(error))
    return _page(request, access, form, suggestion=suggestion, given=given)


def _read(pasted: str) -> dict[str, Any]:
    """A problem is never run here, so the functions that it calls must say what it computes."""
    if len(pasted) > MAX_SOURCE:
        raise InputError(f"It is over the limit of {MAX_SOURCE:,} characters. Paste one kernel.")
    if not pasted.strip():
        return {}
    language = detect_language(pasted)
    if language == "torch" and (ops := ops_called(pasted)):
        return {"task": {"name": "pasted", "ops": sorted(ops)}}
    return {"source" if language else "text": pasted}


def _page(
    request: Request, access: Access, form: dict[str, str], status: int = 200, **answer: Any
) -> Response:
    with access.read() as db:
        hardware = list(dict.fromkeys([*catalogue.hardware(db), *_COMMON]))
    answer = {"suggestion": None, "problem": None} | answer
    return page(request.scope, "ask", status, form=form, hardware=hardware, **answer)
