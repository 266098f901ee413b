"""What every request passes first: its token, its limits, and then its log line and metrics."""

import codecs
import logging
import math
import re
import time
from http import HTTPStatus
from itertools import accumulate

from anyio import to_thread
from prometheus_client import CollectorRegistry, Counter, Histogram
from pydantic_core import from_json
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memkernel.errors import MemkernelError
from memkernel.messages import MAX_BODY, MAX_DEPTH, Problem, Token
from memkernel.service.access import Access, Service

_CODES = {400: "malformed", 401: "unauthorised", 413: "too_large", 422: "invalid", 429: "too_fast"}
_CODES |= {500: "internal", 503: "unavailable"}
_BURST_SECONDS = 2
_ESCAPE, _STRING = re.compile(rb"\\.", re.DOTALL), re.compile(rb'"[^"]*"')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_log = logging.getLogger("memkernel.requests")


def problem(status: int, message: str, field: str | None = None, code: str = "") -> JSONResponse:
    code = code or _CODES.get(status) or HTTPStatus(status).name.lower()
    body = Problem(error=message.encode(errors="replace").decode(), code=code, field=field)
    return JSONResponse(body.model_dump(), status)


def refusal(error: HTTPException) -> JSONResponse:
    response = problem(error.status_code, error.detail)
    response.headers.update(error.headers or {})
    return response


class Gate:
    def __init__(
        self, app: ASGIApp, service: Service, rate: float, registry: CollectorRegistry
    ) -> None:
        self._app, self._service, self._rate = app, service, rate
        self._due: dict[str, float] = {}  # by token: when it will have paid for its requests
        labels = ["method", "route"]
        self._requests = Counter(
            "memkernel_requests", "Requests.", [*labels, "status"], registry=registry
        )
        self._seconds = Histogram(
            "memkernel_request_seconds", "Their time.", labels, registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.monotonic(), 0

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if scope["path"] != "/healthz":
                # In a thread, since the database may be on another machine, or not answer.
                token = await to_thread.run_sync(self._authenticate, Headers(scope=scope))
                scope["access"] = Access(self._service, token)
                self._pace(token.name)
                receive = await _checked_body(scope, receive)
            await self._app(scope, receive, watched)
        except ClientDisconnect:
            status = 499
        except HTTPException as error:
            await refusal(error)(scope, receive, watched)
        except MemkernelError as error:
            if not status:
                await problem(503, str(error))(scope, receive, watched)
        except Exception:  # noqa: BLE001 - logged, and answered in the one shape
            _log.exception("a request failed")
            if not status:
                await problem(500, "The service failed; its log says why.")(scope, receive, watched)
        finally:
            self._note(scope, status, time.monotonic() - start)

    def _authenticate(self, headers: Headers) -> Token:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (token := self._service.tokens.holder(secret.strip())):
            return token
        message = (
            "The token is unknown or revoked." if secret else "Send `Authorization: Bearer TOKEN`."
        )
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    def _pace(self, name: str) -> None:
        now = time.monotonic()
        due = max(self._due.get(name, now), now)
        if (early := due - now - _BURST_SECONDS) > 0:
            message = f"Over the limit of {self._rate:g} requests a second. Wait, or send batches."
            raise HTTPException(429, message, {"Retry-After": str(math.ceil(early))})
        self._due[name] = due + 1 / self._rate

    def _note(self, scope: Scope, status: int, seconds: float) -> None:
        # Only known routes and methods become labels, or a client could make any number of them.
        route = scope.get("route")
        known = route and scope["method"] in (route.methods or ("GET", "POST", "DELETE"))
        labels = (scope["method"], route.path) if route and known else ("other", "other")
        self._requests.labels(*labels, status).inc()
        self._seconds.labels(*labels).observe(seconds)
        fields = {"method": scope["method"], "path": scope["path"][:200], "status": status}
        fields |= {
            "ms": round(seconds * 1e3, 1),
            "token": getattr(scope.get("access"), "name", None),
        }
        if scope["path"] != "/healthz" or status != 200:
            _log.info("request", extra={"fields": fields})


async def _checked_body(scope: Scope, receive: Receive) -> Receive:
    """Reads the body within its limits, and returns a way to read it again."""
    headers, body = MutableHeaders(scope=scope), bytearray()
    too_large = HTTPException(413, f"The body is over the limit of {MAX_BODY // 2**20} MiB.")
    if int(headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    async for chunk in Request(scope, receive).stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise too_large
    if data := bytes(body).removeprefix(codecs.BOM_UTF8):
        _check_json(data)
        headers["content-type"] = "application/json"  # `curl -d` says otherwise.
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
