"""Who decides that a request is traced. In a process of its own, since tracing is set up on import."""

import json
import subprocess
import sys

from tests.listeners import Listener

KEY = "k" * 32
PROGRAM = f"""
import asyncio, json, django, httpx
django.setup()
from common import tracing
from common.web.front import Application
from common.web.routing import Access, Routes

routes = Routes()

@routes.get("/api/sampled", Access.PUBLIC)
async def sampled():
    return {{"sampled": bool(tracing.current())}}

async def count(**headers):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(Application(routes, None))) as client:
        answers = [await client.get("http://shop/api/sampled", headers=headers) for _ in range(100)]
        return sum(answer.json()["sampled"] for answer in answers)

# This trace id would pass any ratio.
forced = "00-" + "0" * 31 + "1-00f067aa0ba902b7-01"
counts = [count(), count(traceparent=forced), count(traceparent=forced, authorization="Bearer {KEY}")]
print(json.dumps([asyncio.run(each) for each in counts]))
"""


class Collector(Listener):
    def receive(self, headers, body):
        return 204


def test_a_small_share_is_sampled_and_only_the_service_key_can_ask_for_more(terminal):
    with Collector() as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.origin, "SECKILL_SERVICE_KEY": KEY}
        env |= terminal.env | {"DJANGO_SETTINGS_MODULE": "seckill_project.settings"}
        done = subprocess.run([sys.executable, "-c", PROGRAM], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    plain, forced_by_a_buyer, forced_by_the_shop = json.loads(done.stdout)
    assert max(plain, forced_by_a_buyer) < 20  # At one in a hundred, 20 would come once in 10^19 runs.
    assert forced_by_the_shop == 100
