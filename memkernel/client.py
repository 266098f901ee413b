"""`Client`: a memory's operations, over HTTP. It imports neither torch nor the database."""

import io
import secrets
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Self, TypeVar
from urllib.parse import quote, unquote, urlencode
from urllib.request import getproxies, proxy_bypass

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_before_delay,
    wait_exponential,
)
from urllib3 import BaseHTTPResponse, PoolManager, ProxyManager, make_headers
from urllib3.exceptions import HTTPError, LocationValueError
from urllib3.util import parse_url

from memkernel.errors import (
    ConflictError,
    ForbiddenError,
    InputError,
    MemkernelError,
    NotFoundError,
    UnavailableError,
)
from memkernel.records import (
    Added,
    Appraisal,
    Attempt,
    Change,
    Distilled,
    Evidence,
    Example,
    Extract,
    FoundKernel,
    Group,
    Lesson,
    Motif,
    Purgeable,
    Purged,
    Ranked,
    Report,
    Result,
    Retracted,
    Role,
    Suggestion,
    Wording,
)
from memkernel.records.entries import Entry
from memkernel.records.requests import (
    Ask,
    AttemptFilter,
    ChangeFilter,
    KernelFilter,
    MotifFilter,
    Rank,
    checking,
    takes,
)
from memkernel.records.service import (
    MAX_PAGE,
    PROJECT_HEADER,
    Issued,
    Job,
    Page,
    Problem,
    Token,
    Work,
)
from memkernel.records.summaries import WINDOW, Payoff, Statistics
from memkernel.settings import Settings

T = TypeVar("T")
_PASSING = (429, 502, 503, 504)
_IF_PASSING, _BACKOFF = retry_if_exception_type(UnavailableError), wait_exponential(0.05, max=2)
_ERRORS: dict[str, type[InputError]] = {"not_found": NotFoundError, "conflict": ConflictError}
_ERRORS |= {"unauthorised": ForbiddenError, "forbidden": ForbiddenError}
_adapter: Any = cache(TypeAdapter)


class Client:
    """A team's service, at `url` or MEMKERNEL_URL, with `token` or MEMKERNEL_TOKEN.

    While the service is unreachable or busy, a call is retried for up to `patience` seconds.
    That is safe: a report or a job with no key is given one first.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        project: str | None = None,
        timeout: float = 60,
        patience: float = 15,
    ) -> None:
        settings = Settings()
        self.url, self.patience = (url or settings.url or "").strip().rstrip("/"), patience
        token = (token or settings.token or "").strip()
        if not self.url.startswith(("http://", "https://")):
            raise InputError("set MEMKERNEL_URL to the service's address, as http://host:8700")
        if self.url.endswith(("/mcp", "/v1")):
            raise InputError(f"MEMKERNEL_URL must be {self.url.rpartition('/')[0]}, with no path")
        if not (token and token.isascii() and token.isprintable()):
            raise ForbiddenError("set MEMKERNEL_TOKEN; an admin makes one with `token create`")
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        with checking():
            if project := Settings(project=project).project if project else settings.project:
                self._headers[PROJECT_HEADER] = project
        try:
            self._http = _connections(self.url, timeout)
        except LocationValueError as error:
            raise InputError(f"MEMKERNEL_URL is not a URL: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.clear()

    @takes(Ask, positional=1)
    def suggest(self, ask: Ask) -> Suggestion:
        return self._call(Suggestion, "POST", "/suggest", _given(ask))

    @takes(Rank, positional=2)
    def rank(self, request: Rank) -> list[Ranked]:
        return self._call(Page[Ranked], "POST", "/rank", _given(request)).items

    def record(self, report: Report) -> Attempt:
        return self._call(Attempt, "POST", "/attempts", _keyed(report))

    def record_all(self, reports: Sequence[Report]) -> list[Attempt]:
        body = {"attempts": list(map(_keyed, reports))}
        return self._call(Page[Attempt], "POST", "/attempts/batch", body).items

    def confirm(self, id: str, result: Result) -> Attempt:
        body = result.model_dump(include=set(Result.model_fields))
        return self._call(Attempt, "POST", f"/attempts/{_id(id)}/confirm", body)

    def whoami(self) -> Token:
        return self._call(Token, "GET", "/whoami")

    def retract(self, id: str, reason: str = "") -> Attempt | Motif:
        return self._act("retract", id, {"reason": reason})

    def reinstate(self, id: str) -> Attempt | Motif:
        return self._act("reinstate", id)

    def approve(self, id: str) -> Attempt | Motif:
        return self._act("approve", id)

    def publish(self, id: str) -> Motif:
        return self._call(Motif, "POST", f"/motifs/{_id(id)}/publish")

    def retract_reporter(self, reporter: str, reason: str = "") -> Retracted:
        return self._call(Retracted, "POST", f"/tokens/{_id(reporter)}/retract", {"reason": reason})

    def reinstate_reporter(self, reporter: str) -> Retracted:
        return self._call(Retracted, "POST", f"/tokens/{_id(reporter)}/reinstate")

    def purge(self, id: str, *, kind: Purgeable | None = None, yes: bool = False) -> Purged:
        return self._call(Purged, "POST", "/purge", {"id": id, "kind": kind, "yes": yes})

    def statistics(self) -> Statistics:
        return self._call(Statistics, "GET", "/statistics")

    def payoff(self, *, last: int = WINDOW) -> Payoff:
        return self._call(Payoff, "GET", "/payoff", last=last)

    def attempt(self, id: str) -> Attempt:
        return self._call(Attempt, "GET", f"/attempts/{_id(id)}")

    def motif(self, id: str) -> Motif:
        return self._call(Motif, "GET", f"/motifs/{_id(id)}")

    def kernel(self, id: str) -> FoundKernel:
        return self._call(FoundKernel, "GET", f"/kernels/{_id(id)}")

    def evidence(self, motif_id: str) -> Evidence:
        return self._call(Evidence, "GET", f"/motifs/{_id(motif_id)}/evidence")

    def appraisal(self, motif_id: str, *, limit: int = 5) -> Appraisal:
        return self._call(Appraisal, "GET", f"/motifs/{_id(motif_id)}/appraisal", limit=limit)

    @takes(AttemptFilter)
    def attempts(self, wanted: AttemptFilter) -> list[Attempt]:
        return self._pages(Page[Attempt], "/attempts", **_given(wanted))

    def change(self, id: str) -> Change:
        return self._call(Change, "GET", f"/changes/{_id(id)}")

    @takes(ChangeFilter)
    def changes(self, wanted: ChangeFilter) -> list[Change]:
        return self._pages(Page[Change], "/changes", **_given(wanted))

    def distil(self, groups: Sequence[Group]) -> Distilled:
        return self._call(Distilled, "POST", "/distil", {"groups": groups})

    @takes(MotifFilter)
    def motifs(self, wanted: MotifFilter) -> list[Motif]:
        return self._pages(Page[Motif], "/motifs", **_given(wanted))

    def examples(self, motif_id: str, *, limit: int = 50, offset: int = 0) -> list[Example]:
        return self._pages(Page[Example], f"/motifs/{_id(motif_id)}/examples", limit, offset)

    @takes(KernelFilter)
    def kernels(self, wanted: KernelFilter) -> list[FoundKernel]:
        return self._pages(Page[FoundKernel], "/kernels", **_given(wanted))

    def add_motif(self, lesson: Lesson) -> Motif:
        body = lesson.model_dump(include=set(Lesson.model_fields))
        return self._call(Motif, "POST", "/motifs", body)

    def revise_motif(self, id: str, wording: Wording) -> Motif:
        return self._call(Motif, "PATCH", f"/motifs/{_id(id)}", wording)

    def add_extract(self, extract: Extract) -> Added:
        return self._call(Added, "POST", "/extracts", extract)

    def cursors(self, location: str) -> dict[str, str]:
        return self._call(dict[str, str], "GET", "/cursors", location=location)

    def export(self) -> Iterator[Entry]:
        response: Any = self._send("GET", "/export", None, {}, stream=True)
        response.auto_close = False  # Otherwise the reader would fail at the end.
        try:
            yield from map(_adapter(Entry).validate_json, io.BufferedReader(response))
        except (HTTPError, ValidationError) as error:
            raise MemkernelError(f"the export from {self.url} was cut off; try again") from error
        finally:
            response.close()

    def restore(self, exported: Sequence[Entry], *, keep_trust: bool = False) -> Added:
        return self._call(
            Added, "POST", "/restore", {"exported": exported, "keep_trust": keep_trust}
        )

    def submit(self, work: Work | Mapping[str, Any]) -> Job:
        """Starts a job: `{"kind": "verify", "problem": ..., "kernel": ...}`."""
        return self._call(Job, "POST", "/jobs", _keyed(work))

    def job(self, id: str) -> Job:
        return self._call(Job, "GET", f"/jobs/{_id(id)}")

    def jobs(self, *, since: str | None = None, limit: int = 50, offset: int = 0) -> list[Job]:
        return self._pages(Page[Job], "/jobs", limit, offset, **_given({"since": since}))

    def cancel(self, id: str) -> Job:
        return self._call(Job, "POST", f"/jobs/{_id(id)}/cancel")

    def create_token(
        self, name: str, role: Role, project: str | None = None, shared: Sequence[str] = ()
    ) -> Issued:
        """By default it is for this client's project."""
        token = {"name": name, "role": role, "project": project, "shared": shared}
        return self._call(Issued, "POST", "/tokens", token)

    def revoke_token(self, name: str) -> Issued:
        return self._call(Issued, "DELETE", f"/tokens/{_id(name)}")

    def tokens(self) -> list[Issued]:
        return self._call(Page[Issued], "GET", "/tokens").items

    def _act(self, verb: str, id: str, body: Any = None) -> Attempt | Motif:
        if id.startswith("a-"):
            return self._call(Attempt, "POST", f"/attempts/{_id(id)}/{verb}", body)
        return self._call(Motif, "POST", f"/motifs/{_id(id)}/{verb}", body)

    def _pages(
        self, kind: type[Page[T]], path: str, limit: int, offset: int | None, **query: Any
    ) -> list[T]:
        items: list[T] = []
        while offset is not None and (left := min(limit - len(items), MAX_PAGE)):
            page = self._call(kind, "GET", path, **query, limit=left, offset=offset)
            items, offset = items + page.items, page.next
        return items

    def _call(self, kind: type[T], method: str, path: str, body: Any = None, **query: Any) -> T:
        response = self._send(method, path, body, query)
        try:
            # A newer service may say more than this client knows.
            found: T = _adapter(kind).validate_json(response.data, extra="ignore")
        except ValidationError as error:
            raise MemkernelError(f"{self.url} does not answer as memkernel does") from error
        return found

    def _send(
        self, method: str, path: str, body: Any, query: dict[str, Any], stream: bool = False
    ) -> BaseHTTPResponse:
        content = None if body is None else to_json(body)
        url = f"{self.url}/v1{path}{'?' * bool(query)}{urlencode(query)}"
        patient = stop_before_delay(self.patience)
        retrying = Retrying(stop=patient, wait=_wait, retry=_IF_PASSING, reraise=True)
        return retrying(self._send_once, method, url, content, stream)

    def _send_once(
        self, method: str, url: str, body: bytes | None, stream: bool
    ) -> BaseHTTPResponse:
        options: dict[str, Any] = {"headers": self._headers, "preload_content": not stream}
        options |= {"timeout": None} if url.endswith("/purge") else {}  # It reads every record.
        try:
            response = self._http.urlopen(method, url, False, body=body, **options)
        except HTTPError as error:
            raise UnavailableError(f"cannot reach {self.url}: {error.__cause__ or error}") from None
        if response.status < 300:
            return response
        if response.status in _PASSING:
            asked = response.headers.get("retry-after", "")
            raise UnavailableError(
                str(self._error(response)), int(asked) if asked.isdecimal() else 0
            )
        raise self._error(response)

    def _error(self, response: BaseHTTPResponse) -> MemkernelError:
        try:
            problem = Problem.model_validate_json(response.data, extra="ignore")
        except ValidationError:
            return MemkernelError(f"{self.url} answered {response.status}, not as memkernel")
        if response.status >= 429:
            return MemkernelError(problem.error)
        return _ERRORS.get(problem.code, InputError)(problem.error, problem.field)


def _connections(url: str, timeout: float) -> PoolManager:
    """Through the proxy that the environment names, if any."""
    address, proxies = parse_url(url), getproxies()
    options: dict[str, Any] = {"timeout": timeout, "retries": False, "maxsize": 32}
    proxy = proxies.get(str(address.scheme)) or proxies.get("all")
    if not proxy or proxy_bypass(address.netloc or ""):
        return PoolManager(**options)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        login = make_headers(proxy_basic_auth=unquote(parse_url(proxy).auth or "") or None)
        return ProxyManager(proxy, proxy_headers=login, **options)
    except ValueError:  # Its message may quote the password.
        raise InputError(
            "HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is not an http(s) URL; "
            f"correct it, or add {address.host} to NO_PROXY"
        ) from None


def _wait(state: RetryCallState) -> float:
    """Ever longer, and at least as long as the service asked."""
    error: Any = state.outcome and state.outcome.exception()
    return float(max(_BACKOFF(state), error.retry_after))


def _given(fields: Any) -> dict[str, Any]:
    return {name: value for name, value in dict(fields).items() if value is not None}


def _keyed(record: Any) -> dict[str, Any]:
    if isinstance(record, Report):  # An Attempt is one too, with more.
        record = {name: getattr(record, name) for name in Report.model_fields}
    return {"key": secrets.token_hex(16)} | _given(record)


def _id(id: str) -> str:
    if not id.strip("./"):
        raise InputError(f"{id!r} is not an id", "id")
    return quote(id, safe="")
