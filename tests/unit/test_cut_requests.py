"""Bodies that never arrive whole, on their way to Django's threads."""

import asyncio

import pytest
from a2wsgi import WSGIMiddleware

from common.web import front


def outcome_of_reading(last_message, headers=()):
    """Half a form arrives, and then `last_message` or silence. Returns what the view read, or the status sent."""
    seen = []

    def view(environ, start_response):
        try:
            seen.append(environ["wsgi.input"].read(11))
        except OSError as error:
            seen.append(type(error))
        start_response("200 OK", [])
        return []

    async def request():
        messages = asyncio.Queue()
        for message in filter(None, [{"type": "http.request", "body": b"price=8", "more_body": True}, last_message]):
            messages.put_nowait(message)

        async def send(message):
            seen.append(message.get("status"))

        scope = {"type": "http", "http_version": "1.1", "method": "POST", "path": "/admin/", "query_string": b""}
        scope["headers"] = [(b"content-length", b"11"), *headers]
        await front.Front([], WSGIMiddleware(view), [])(scope, messages.get, send)

    asyncio.run(request())
    return seen[0]


@pytest.mark.parametrize(
    ("last_message", "expected"),
    [
        ({"type": "http.request", "body": b"9.90"}, b"price=89.90"),
        ({"type": "http.disconnect"}, ConnectionResetError),
        (None, TimeoutError),
    ],
)
def test_a_view_reads_a_whole_form_or_none(monkeypatch, last_message, expected):
    if last_message is None:
        monkeypatch.setattr(front, "SILENCE_SECONDS", 0.05)

    assert outcome_of_reading(last_message) == expected


def test_an_unreadable_cookie_is_refused_rather_than_taken_for_none():
    assert outcome_of_reading(None, [(b"cookie", b"\xff")]) == 400
