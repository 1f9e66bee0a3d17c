"""The load code against a scripted server, which fails in ways the real one does only by chance."""

import asyncio
import re

import uvloop

from sandbox.load.client import Target
from sandbox.load.crowd import ACCEPTED, UNANSWERED, Crowd, Purchase

HANG_UP, SILENCE = "hang up", "silence"


def reply(status, body=b"{}"):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


def run_crowd(script, *, buyers=1, seconds=30):
    """Returns the crowd, and the Idempotency-Key of each request that the server saw."""
    steps, keys = iter(script), []

    async def serve(reader, writer):
        while (request := await reader.read(4096)) and (step := next(steps, SILENCE)):
            keys.append(re.search(rb"Idempotency-Key: (\S+)", request)[1].decode())
            if step == HANG_UP:
                break
            if step != SILENCE:
                writer.write(step)
        writer.close()

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            target = Target(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", "key", request_seconds=1)
            crowd = Crowd([target], [Purchase("ann", 1)] * buyers, seconds=seconds, connections=1)
            await crowd.run()
            return crowd

    return uvloop.run(main()), keys


def test_a_buyer_retries_with_the_same_key_until_the_answer_is_definite():
    crowd, keys = run_crowd([reply(503), reply(429), HANG_UP, SILENCE, reply(202, b'{"orderSn": "x"}')])

    [outcome] = crowd.outcomes
    assert (outcome.told, outcome.order_sn, outcome.attempts) == (ACCEPTED, "x", 5)
    assert keys == [outcome.key] * 5


def test_a_refusal_is_final_and_each_purchase_has_its_own_key():
    crowd, keys = run_crowd([reply(409, b'{"code": "sold_out"}'), reply(500, b"<html>")], buyers=2)

    assert crowd.told == {"sold_out": 1, "http_500": 1}
    assert len(set(keys)) == 2


def test_a_crowd_stops_when_its_time_is_up():
    crowd, _ = run_crowd([], buyers=1000, seconds=0.5)

    assert crowd.told == {UNANSWERED: 1}
