"""`Client`, against a small server on loopback that misbehaves as a network may."""

import os
import threading
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from memkernel import Client, InputError, MemkernelError, Task
from memkernel.records.entries import TaskEntry

BUSY = b'{"error": "Too many requests.", "code": "too_fast"}'
ENTRIES = [
    TaskEntry(type="task", task=Task(name=f"line\u2028{n}", source="x" * 9000)) for n in range(3)
]
LINES = [entry.model_dump_json().encode() + b"\n" for entry in ENTRIES]


class Handler(BaseHTTPRequestHandler):
    """Each entry of the script is a status, headers and chunks. A chunk of None hangs up."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.path, self.headers, time.monotonic()))
        status, headers, chunks = self.server.script.pop(0)
        self.send_response(status)
        for header in {"Transfer-Encoding": "chunked", **headers}.items():
            self.send_header(*header)
        self.end_headers()
        for chunk in chunks:
            if chunk is None:
                self.close_connection = True
                return
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def start(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    servers = []

    def start(*script):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.script, server.seen = list(script), []
        server.address = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.address}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def answer(text):
    return 200, {}, [b'{"from": "%s"}' % text.encode()]


def asked(server, **options):
    with Client(server.url, "mk_test", **options) as client:
        return client.cursors("here")["from"]


def test_it_comes_back_no_sooner_than_it_was_told_to(start):
    server = start((429, {"Retry-After": "1"}, [BUSY]), answer("later"))
    assert asked(server) == "later"
    (*_, first), (*_, second) = server.seen
    assert second - first >= 1


def test_it_gives_up_at_once_if_told_to_wait_beyond_its_patience(start):
    server = start((429, {"Retry-After": "60"}, [BUSY]), answer("too soon"))
    with pytest.raises(MemkernelError, match="Too many requests"):
        asked(server)
    assert len(server.seen) == 1


@pytest.mark.parametrize("wait", ["soon", "-1", "", "Wed, 21 Oct 2015 07:28:00 GMT"])
def test_a_wait_that_is_unreadable_or_past_is_no_obstacle(start, wait):
    assert asked(start((503, {"Retry-After": wait}, [b"<html>"]), answer("again"))) == "again"


def test_a_reply_that_is_cut_off_is_asked_for_again_but_a_redirect_is_not_followed(start):
    assert asked(start((200, {}, [b'{"fr', None]), answer("again"))) == "again"
    elsewhere = start(answer("elsewhere"))
    with pytest.raises(MemkernelError, match="307"):
        asked(start((307, {"Location": elsewhere.url}, [])))
    assert elsewhere.seen == []


def test_an_export_is_read_as_it_arrives(start):
    read, waited = threading.Event(), []

    def chunks():
        yield LINES[0] + LINES[1] + LINES[2][:10]
        waited.append(read.wait(5))
        yield LINES[2][10:]

    with Client(
        start((503, {}, [BUSY]), (200, {}, chunks()), answer("after")).url, "mk_"
    ) as client:
        entries = client.export()
        first = next(entries)
        read.set()
        assert [first, *entries] == ENTRIES and waited == [True]
        assert client.cursors("here") == {"from": "after"}


@pytest.mark.parametrize("last", [LINES[1], LINES[1][:10]], ids=["after a line", "within one"])
def test_an_export_that_is_cut_off_says_so(start, last):
    server = start((200, {}, [LINES[0], last, None]))
    with Client(server.url, "mk_test") as client, pytest.raises(MemkernelError, match="cut off"):
        list(client.export())


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
@pytest.mark.parametrize("scheme", ["http://", ""])
def test_it_goes_through_the_proxy_that_the_environment_names(start, monkeypatch, variable, scheme):
    service, proxy = start(answer("service")), start(answer("proxy"))
    monkeypatch.setenv(variable, f"{scheme}ann:p%40ss@{proxy.address}")
    assert asked(service) == "proxy"
    [(path, headers, _)] = proxy.seen
    assert path == f"{service.url}/v1/cursors?location=here"
    assert headers["Proxy-Authorization"] == f"Basic {b64encode(b'ann:p@ss').decode()}"
    assert headers["Authorization"] == "Bearer mk_test"


@pytest.mark.parametrize("exempt", ["*", "localhost, 127.0.0.1", "{address}"])
def test_no_proxy_exempts_the_service(start, monkeypatch, exempt):
    service, proxy = start(answer("service")), start(answer("proxy"))
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", exempt.format(address=service.address))
    assert asked(service) == "service"


@pytest.mark.parametrize("proxy", ["socks5://ann:hunter2@{}", "http://ann:hunter2@{}x"])
def test_a_proxy_that_cannot_be_used_is_blamed_without_its_password(start, monkeypatch, proxy):
    service = start()
    monkeypatch.setenv("ALL_PROXY", proxy.format(service.address))
    with pytest.raises(InputError, match="PROXY") as refused:
        asked(service)
    assert "hunter2" not in str(refused.value)
