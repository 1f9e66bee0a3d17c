"""A draw that waits for drand, against a relay on loopback that signs with a key of its own."""

import hashlib
import json
import threading
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from django.db.models import F
from django.db.models.functions import Now
from py_arkworks_bls12381 import G1Point, G2Point, Scalar

from common.outbound import drand
from operations.monitoring.status import gather
from orders.items.item_documents import item_document
from orders.line import draw, serving
from orders.models import Goods
from tests.integration.line.support import (
    buyers,
    by_the_rule,
    entered,
    field,
    in_hours,
    item,
    let_the_start_pass,
    published,
    raffle,
    withdraw,
)

SECRET = Scalar(20_240_229)


def signed(round_number, secret=SECRET):
    message = hashlib.sha256(round_number.to_bytes(8, "big")).digest()
    point = G1Point.hash_to_curve(message, b"BLS_SIG_BLS12381G1_XMD:SHA-256_SSWU_RO_NUL_") * secret
    return bytes(point.to_compressed_bytes()).hex()


def honest(round_number):
    return {"round": round_number, "signature": signed(round_number)}


@pytest.fixture
def relay(settings, monkeypatch):
    state = SimpleNamespace(answer=honest, asked=[])
    settings.BROKER_URLS = []  # So that the status is read from the databases alone.

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(int(self.path.removeprefix(f"/{drand.CHAIN_HASH}/public/")))
            answer = state.answer(state.asked[-1])
            self.send_response(200 if answer else 503)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    monkeypatch.setattr(drand, "PUBLIC_KEY", bytes((G2Point() * SECRET).to_compressed_bytes()).hex())
    with HTTPServer(("127.0.0.1", 0), Relay) as server:
        settings.DRAND_URL = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield state
        server.shutdown()


def sealed_raffle(goods_id=1):
    raffle(goods_id, stock=3)
    line = entered(*buyers(20), goods_id=goods_id)
    let_the_start_pass()
    serving.move_lines()
    return line


def let_seconds_pass(seconds):
    rounds, start = seconds // drand.PERIOD_SECONDS, F("starts_at") - timedelta(seconds=seconds)
    Goods.objects.update(draw_round=F("draw_round") - rounds, starts_at=start)


def let_the_round_pass():
    let_seconds_pass(120)


def alerts():
    return [problem.text for problem in gather().problems if "raffle" in problem.text]


def test_the_draw_waits_for_a_round_a_minute_after_the_hash_and_then_uses_its_signature(relay):
    before = time.time()
    line = sealed_raffle()
    withdraw(line[:1])
    serving.move_lines()

    shown = item_document(item())
    assert (shown["drawRule"], shown["drawSeed"], shown["drawBeacon"], relay.asked) == ("beacon", None, None, [])
    assert before + 60 < drand.time_of(shown["drawRound"]).timestamp() <= time.time() + 66
    let_seconds_pass(45)
    assert alerts() == []

    let_the_round_pass()
    serving.move_lines()

    drawn = by_the_rule(line, item().draw_seed, signed(item().draw_round))
    assert (item().entries_hash, item().draw_beacon) == (shown["entriesHash"], signed(item().draw_round))
    assert published() == drawn
    drawn.remove(line[0])
    assert field("status", drawn) == ["served"] * 3 + ["waiting"] * 16


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (lambda number: None, "did not give round"),
        (lambda number: ["no beacon"], "has no signature"),
        (lambda number: {"signature": "zz"}, "is not quicknet's"),
        (lambda number: {"signature": "c0" + "00" * 47}, "is not quicknet's"),  # The point at infinity.
        (lambda number: honest(number - 1), "is not quicknet's"),
        (lambda number: {"signature": signed(number, Scalar(7))}, "is not quicknet's"),
    ],
)
def test_with_a_relay_that_is_away_or_lies_the_draw_waits_with_an_alert(relay, caplog, answer, why):
    line = sealed_raffle()
    sealed_raffle(2)
    let_the_round_pass()
    relay.answer = answer

    serving.move_lines()

    assert (item().draw_seed, set(field("position", line)), len(relay.asked)) == (None, {None}, 1)
    assert alerts() == ["a raffle's draw waits for its beacon from SECKILL_DRAND_URL (item 1, 2)"]
    assert why in caplog.text

    relay.answer = honest
    serving.move_lines()
    assert published() == by_the_rule(line, item().draw_seed, signed(item().draw_round))


def test_a_raffle_keeps_its_rule_when_the_setting_changes(relay, settings):
    raffle(1)
    url, settings.DRAND_URL = settings.DRAND_URL, ""
    raffle(2)
    line = entered("ann")
    let_the_start_pass()
    settings.DRAND_URL = url
    serving.move_lines()
    settings.DRAND_URL = ""
    let_the_round_pass()
    serving.move_lines()
    assert (item(1).drawn_at, bool(item(2).drawn_at), item(2).draw_round) == (None, True, None)

    Goods.objects.update(ends_at=Now())
    serving.move_lines()

    assert field("status", line) == ["ended"]
    assert not draw.overdue(in_hours(1)).exists()
