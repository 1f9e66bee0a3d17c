"""`verify_draw` against a server that publishes an honest draw, and draws that were tampered with."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from common.errors import ExplainedError
from operations.draw_check import Saved, verify

SEED = "a seed"
# Round 1000 as the League of Entropy published it on quicknet.
ROUND = 1000
BEACON = "b44679b9a59af2ec876b1a6b1ad52ea9b1615fc3982b19576350f93447cb1125e342b73a8dd2bacbe47e4b6b63ed5e39"
ITEM, PAGE_1, PAGE_2 = "/api/goods/1", "/api/goods/1/draw", "/api/goods/1/draw?cursor=next"


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def drawn_by(prefix):
    order = sorted("uvwxyz", key=lambda entry_id: sha256(f"{prefix}:{entry_id}"))
    return {PAGE_1: {"items": order[:2], "nextCursor": "next"}, PAGE_2: {"items": order[2:], "nextCursor": None}}


COMMITMENT, HASH = sha256(SEED), sha256("u\nv\nw\nx\ny\nz\n")
UNSEALED = {"drawCommitment": COMMITMENT, "drawSeed": SEED, "startsAt": "2023-08-23T15:58:00Z"}
SEALED = UNSEALED | {"drawRule": "sealed", "entriesHash": HASH}
WITH_BEACON = SEALED | {"drawRule": "beacon", "drawRound": ROUND, "drawBeacon": BEACON}
HONEST = {ITEM: WITH_BEACON, **drawn_by(f"{SEED}:{HASH}:{BEACON}")}
A, B = HONEST[PAGE_1]["items"]
REST = HONEST[PAGE_2]["items"]


@pytest.fixture
def check():
    answers = dict(HONEST)

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if answers[self.path] else 404)
            self.end_headers()
            self.wfile.write(json.dumps(answers[self.path]).encode())

    def run(changes, saved=(COMMITMENT,), entry_id=REST[0]):
        answers.update(changes)
        return list(verify(f"http://127.0.0.1:{server.server_port}/", 1, Saved(*saved), entry_id))

    with HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield run
        server.shutdown()


def test_an_honest_draw_passes(check):
    assert check({}, saved=(COMMITMENT, HASH, ROUND, "beacon"))[1:] == [
        "The beacon is drand's signature of round 1000, from 2023-08-23 15:59:24 UTC.",
        f"The entries hash to {HASH}, so none was added or left out after that hash was shown.",
        "All 6 entries stand in the order that the seed gives.",
        f"Entry {REST[0]} has position 3.",
    ]


@pytest.mark.parametrize(("item", "prefix"), [(SEALED, f"{SEED}:{HASH}:"), (UNSEALED, SEED)])
def test_so_does_one_without_a_beacon_and_one_under_the_old_rule(check, item, prefix):
    assert check({ITEM: item, **drawn_by(prefix)}, entry_id=None)[-1].startswith("All 6 entries stand in the order")


@pytest.mark.parametrize(
    ("saved", "why"),
    [
        ((None, sha256("")), "is no longer"),
        ((None, None, ROUND - 1), "did not use round 999"),
        ((None, None, None, "sealed"), "does not follow the rule that it named, sealed"),
    ],
)
def test_what_was_saved_before_the_draw_must_still_hold(check, saved, why):
    with pytest.raises(ExplainedError, match=why):
        check({}, saved=saved)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({ITEM: WITH_BEACON | {"drawSeed": "another"}}, "does not hash to"),
        ({ITEM: WITH_BEACON | {"drawCommitment": sha256("new"), "drawSeed": "new"}}, "does not hash to"),
        ({PAGE_1: {"items": [B, A], "nextCursor": "next"}}, "out of order at position 2"),
        ({PAGE_2: {"items": [B], "nextCursor": "next"}}, "out of order at position 3"),
        ({PAGE_2: {"items": REST[:-1], "nextCursor": None}}, "entries do not hash to"),
        ({ITEM: WITH_BEACON | {"drawRound": ROUND + 1}}, "not drand's signature"),
        ({ITEM: WITH_BEACON | {"drawBeacon": BEACON.upper()}}, "not drand's signature"),
        ({ITEM: WITH_BEACON | {"startsAt": "2023-08-23T15:59:00Z"}}, "less than a minute after"),
        ({ITEM: SEALED | {"drawRule": "beacon"}, **drawn_by(f"{SEED}:{HASH}:")}, "does not follow the rule"),
        ({ITEM: WITH_BEACON | {"entriesHash": None}, **drawn_by(SEED)}, "no hash of its entries"),
        ({ITEM: UNSEALED, PAGE_1: {"items": [], "nextCursor": None}}, "is not in the draw"),
        ({ITEM: WITH_BEACON | {"drawSeed": None}}, f"not drawn yet.*--rule beacon --entries-hash {HASH} --round 1000"),
        ({ITEM: SEALED | {"drawSeed": None, "calledOff": True}}, "was called off"),
        ({ITEM: {"drawCommitment": None, "drawSeed": None}}, "has no raffle"),
        ({ITEM: None}, "answered 404"),
        ({ITEM: ["something else"]}, "did not answer as"),
    ],
)
def test_anything_else_fails_and_says_why(check, changes, why):
    with pytest.raises(ExplainedError, match=why):
        check(changes)
