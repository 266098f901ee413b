"""Reads a request's body within its limits."""

import codecs
import re
from itertools import accumulate

from pydantic_core import from_json
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Receive, Scope

from memkernel.records.service import MAX_BODY, MAX_DEPTH

_ESCAPE, _STRING = re.compile(rb"\\.", re.DOTALL), re.compile(rb'"[^"]*"')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


async def read_body(scope: Scope, receive: Receive, limit: int) -> bytes:
    body = bytearray()
    too_large = HTTPException(413, f"The body is over the limit of {limit // 2**20} MiB.")
    if int(Headers(scope=scope).get("content-length", 0)) > limit:
        raise too_large
    async for chunk in Request(scope, receive).stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


async def checked_json(scope: Scope, receive: Receive) -> Receive:
    """Returns a way to read the body again."""
    if data := (await read_body(scope, receive, MAX_BODY)).removeprefix(codecs.BOM_UTF8):
        _check_json(data)
        MutableHeaders(scope=scope)["content-type"] = "application/json"  # `curl -d` differs.
    waiting: list[Message] = [{"type": "http.request", "body": data}]

    async def again() -> Message:
        return waiting.pop() if waiting else await receive()

    return again


def _check_json(data: bytes) -> None:
    too_deep = HTTPException(400, f"The JSON is nested over the limit of {MAX_DEPTH} levels.")
    try:
        from_json(data)  # Stricter than the parser behind it, about surrogates and huge numbers.
    except ValueError as error:
        malformed = HTTPException(400, f"The body is not JSON: {error}.")
        raise too_deep if "recursion" in str(error) else malformed from None
    brackets = _STRING.sub(b"", _ESCAPE.sub(b"", data)).translate(None, _NOT_BRACKETS)
    if max(accumulate(1 if byte in b"[{" else -1 for byte in brackets), default=0) > MAX_DEPTH:
        raise too_deep
