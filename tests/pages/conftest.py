import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest

from memkernel import Client
from tests.builders import fresh_memory
from tests.service.conftest import serving

QUIET = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """Shared, so each test uses tasks of its own. It has a token and a client for each role."""
    fresh_memory(home := tmp_path_factory.mktemp("site")).close()
    with serving(home) as site, Client(site.url, site.token) as admin:
        site.tokens = {role: admin.create_token(role, role).token for role in ("read", "write")}
        site.tokens["admin"] = site.token
        for role, token in site.tokens.items():
            setattr(site, role, Client(site.url, token))
        yield site


@contextmanager
def visitor(url, token=None):
    """Asks for pages as a browser does, with no browser."""
    with httpx.Client(base_url=url, headers={"Accept": "text/html"}) as http:
        if token:
            assert http.post("/sign-in", data={"token": token}).status_code == 303
        yield http


@pytest.fixture(scope="module")
def chromium():
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not installed")
    # For one module at a time: while it runs, no other test could start an event loop.
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(scope="module")
def window(chromium):
    page, seen = chromium.new_page(), SimpleNamespace(requests=[], complaints=[])
    page.set_default_timeout(20_000)
    page.on("request", lambda request: seen.requests.append(request.url))
    page.on("pageerror", lambda error: seen.complaints.append(str(error)))
    page.on("dialog", lambda dialog: (seen.complaints.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda m: "Security Policy" in m.text and seen.complaints.append(m.text))
    return page, seen


@pytest.fixture
def browse(window, site):
    """Opens a path in a role. No page may fetch from elsewhere, break its policy, or raise."""
    page, seen = window
    page.context.clear_cookies()
    page.set_viewport_size({"width": 1280, "height": 800})
    page.emulate_media(color_scheme="light")

    def browse(path, role="read", server=site):
        if role:
            page.request.post(
                f"{server.url}/sign-in", form={"token": server.tokens[role]}, max_redirects=0
            )
        browse.own.append(server.url + "/")
        browse.status = page.goto(server.url + path).status
        return page

    browse.own = []
    yield browse
    page.goto("about:blank")  # Or a late request, such as an icon's, would count in the next test.
    requests, complaints = seen.requests, seen.complaints
    seen.requests, seen.complaints = [], []
    assert [url for url in requests if not url.startswith(tuple(browse.own))] == []
    assert complaints == []
