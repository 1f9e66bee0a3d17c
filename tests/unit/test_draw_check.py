"""`verify_draw` against a server that publishes an honest draw, and draws that were tampered with."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from common.errors import ExplainedError
from operations.draw_check import verify

SEED = "a seed"
COMMITMENT = hashlib.sha256(SEED.encode()).hexdigest()
A, B, C = sorted("xyz", key=lambda entry_id: hashlib.sha256(f"{SEED}:{entry_id}".encode()).hexdigest())
ITEM, PAGE_1, PAGE_2 = "/api/goods/1", "/api/goods/1/draw", "/api/goods/1/draw?cursor=next"
HONEST = {
    ITEM: {"drawCommitment": COMMITMENT, "drawSeed": SEED},
    PAGE_1: {"items": [A, B], "nextCursor": "next"},
    PAGE_2: {"items": [C], "nextCursor": None},
}


@pytest.fixture
def check():
    answers = dict(HONEST)

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if answers[self.path] else 404)
            self.end_headers()
            self.wfile.write(json.dumps(answers[self.path]).encode())

    def run(changes, commitment=COMMITMENT, entry_id=C):
        answers.update(changes)
        return list(verify(f"http://127.0.0.1:{server.server_port}/", 1, commitment, entry_id))

    with HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield run
        server.shutdown()


def test_an_honest_draw_passes(check):
    assert check({})[1:] == ["All 3 entries stand in the order that the seed gives.", f"Entry {C} has position 3."]


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({ITEM: {"drawCommitment": COMMITMENT, "drawSeed": "another"}}, "does not hash to"),
        ({ITEM: {"drawCommitment": hashlib.sha256(b"new").hexdigest(), "drawSeed": "new"}}, "does not hash to"),
        ({PAGE_1: {"items": [B, A], "nextCursor": "next"}}, "out of order at position 2"),
        ({PAGE_2: {"items": [B], "nextCursor": "next"}}, "out of order at position 3"),
        ({PAGE_2: {"items": [], "nextCursor": None}}, "is not in the draw"),
        ({ITEM: {"drawCommitment": COMMITMENT, "drawSeed": None}}, "not drawn yet"),
        ({ITEM: {"drawCommitment": None, "drawSeed": None}}, "has no raffle"),
        ({ITEM: None}, "answered 404"),
        ({ITEM: ["something else"]}, "did not answer as"),
    ],
)
def test_anything_else_fails_and_says_why(check, changes, why):
    with pytest.raises(ExplainedError, match=why):
        check(changes)
