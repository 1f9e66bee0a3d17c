"""Clients that stall or leave, on Granian's own interface and on another server's ASGI."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

from common import limits
from sandbox.embedded.ports import free_port
from sandbox.embedded.process import python_environment
from tests.harness import wait_until

SITE = "tests.integration.web.small_site"
COMMANDS = {"granian": [SITE], "uvicorn": ["uvicorn", f"{SITE}:application", "--log-level=warning", "--port"]}
KEY = "the-service-key-of-these-slow-tests"
STAFF = {"Authorization": f"Bearer {KEY}"}


class Site(httpx.Client):
    def seen(self, name):
        with suppress(httpx.TransportError):
            return self.get("/api/seen").json().get(name, 0)

    def begin(self, line, headers=None, body=""):
        """Send the start of a request, and return its socket."""
        connection = socket.create_connection(("127.0.0.1", self.base_url.port), timeout=60)
        lines = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
        connection.sendall(f"{line} HTTP/1.1\r\nHost: shop\r\n{lines}\r\n{body}".encode())
        return connection

    def megabytes(self):
        return sum(member.memory_info().rss for member in (self.process, *self.process.children())) / 1e6


@pytest.fixture(scope="module", params=COMMANDS)
def site(request, pytestconfig):
    port = free_port()
    env = {**os.environ, **python_environment(), "SECKILL_SERVICE_KEY": KEY}
    env |= {name: value for name, value in os.environ.items() if name.startswith(("SECKILL_O", "DJANGO_"))}
    command = [sys.executable, "-m", *COMMANDS[request.param], str(port)]
    no_reuse = httpx.Limits(max_keepalive_connections=0)
    with (
        subprocess.Popen(command, env=env, cwd=pytestconfig.rootpath) as server,
        Site(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False, limits=no_reuse) as client,
    ):
        client.process = psutil.Process(server.pid)
        try:
            wait_until(lambda: client.seen("forms") == 0)
            yield client
        finally:
            server.kill()


def test_slow_bodies_hold_no_thread_reach_no_view_and_end_at_the_deadline(site):
    before = site.seen("forms")
    with ExitStack() as stack:
        slow = [
            stack.enter_context(site.begin(f"POST {path}", {"Content-Length": 11} | headers, "price=8"))
            for path, headers in [("/form", {}), ("/form", STAFF), ("/api/echo", {})] * 10
        ]
        slow.append(stack.enter_context(site.begin("POST /api/echo", {"Transfer-Encoding": "chunked"}, "1\r\n{\r\n")))
        site.begin("POST /form", {"Content-Length": 11}, "price=8").close()
        for headers in ({}, STAFF):
            assert site.post("/form", content="price=89.90", headers=headers).text == "price=89.90"
        assert {connection.recv(12) for connection in slow} == {b"HTTP/1.1 400"}
    assert site.seen("forms") == before + 2


def test_only_staff_may_send_more_than_a_login_form(site):
    upload = b"x" * (100 * limits.MAX_BODY_BYTES)
    assert site.post("/form", content=upload, headers=STAFF).content == upload
    assert site.post("/form", content=upload).content == b""


def test_strangers_cannot_take_the_threads_of_staff_and_their_downloads_stop_when_they_leave(site):
    with ExitStack() as stack:
        for _ in range(60):
            stack.enter_context(site.begin("GET /endless"))
        stack.enter_context(site.begin("GET /endless", STAFF))
        wait_until(lambda: site.seen("downloads") == 3)
        assert site.post("/form", content="pause", headers=STAFF).text == "pause"
        assert site.post("/form", content="log in").status_code == 503
    wait_until(lambda: site.seen("downloads") == 0 and site.post("/form").status_code == 200)


def test_streamed_answers_take_turns_and_leave_the_admin_its_threads(site):
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(site.begin("GET /stream", STAFF))
        wait_until(lambda: site.seen("downloads"))
        assert site.post("/form", content="pause", headers=STAFF).text == "pause"
        assert site.seen("downloads") == 1
    wait_until(lambda: site.seen("downloads") == 0)


def test_a_download_that_is_not_read_holds_little_memory_and_arrives_whole(site):
    before = site.megabytes()
    with site.stream("GET", "/long", headers=STAFF) as download:
        assert site.megabytes() < before + 30
        assert download.read() == b"".join(b"%07d\n" % line * 8192 for line in range(1000))  # 65 MB


def test_a_wait_ends_when_its_client_leaves(site):
    with site.begin("GET /api/wait"), site.begin("GET /api/wait") as leaving:
        wait_until(lambda: site.seen("waits") == 2)
        leaving.close()
        wait_until(lambda: site.seen("waits") == 1)
    wait_until(lambda: site.seen("waits") == 0)


@pytest.mark.parametrize("path", ["/form", "/api/seen"])
def test_the_url_and_headers_have_a_limit(site, path):
    half = "a" * (limits.MAX_HEADER_BYTES // 2)
    assert site.get(path, headers={"Cookie": f"a={half}"}).status_code == 200
    for query, headers in [("", {"Cookie": f"a={half * 2}"}), ("", {half: half}), (f"?{half}", {"X-Other": half})]:
        answer = site.get(path + query, headers=headers)
        assert (answer.status_code, answer.json()["code"]) == (431, "headers_too_large")


def test_django_gets_no_header_that_it_would_parse_slowly(site):
    quoted = '"' + "\\a" * 3000 + '"'
    cookies = f"a={quoted}; csrftoken=abc; messages={quoted}; sessionid=not-one"
    assert site.get("/cookies", headers={"Cookie": cookies}).text == 'csrftoken=abc; messages="; sessionid=not-one'
    for name in ("Content-Type", "Accept"):
        assert site.get("/form", headers={name: 'a; b="' + ";" * 2000}).status_code == 431


@pytest.mark.parametrize("path", ["/form", "/api/echo"])
def test_a_body_that_is_declared_too_large_is_refused_before_it_arrives(site, path):
    with site.begin(f"POST {path}", {"Content-Length": 10**9}) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_an_unreadable_cookie_is_refused_rather_than_taken_for_none(site):
    assert site.get("/form", headers={"Cookie": b"a=\xff"}).status_code == 400


@pytest.mark.parametrize("site", ["granian"], indirect=True)
def test_an_idle_connection_is_closed_after_the_set_time_and_a_waiting_one_is_not(site):
    with site.begin("GET /api/wait"), site.begin("GET /api/seen") as idle:
        idle.settimeout(25)  # Under Granian's own default.
        while idle.recv(1000):
            pass
        assert site.seen("waits") == 1
