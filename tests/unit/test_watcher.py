import asyncio

import pytest
from django.db import OperationalError

from common.web import watcher
from common.web.watcher import Watcher


class Table:
    def __init__(self):
        self.finished, self.polls, self.failures = {}, [], []

    def read(self, keys):
        self.polls.append(sorted(keys))
        if self.failures:
            raise self.failures.pop()
        return {key: self.finished[key] for key in keys if key in self.finished}

    async def polled_for(self, *keys):
        while not self.polls or self.polls[-1] != list(keys):
            await asyncio.sleep(0.001)


def test_one_poll_serves_every_request_and_each_is_answered_when_its_own_key_is():
    async def run():
        table = Table()
        holding = Watcher(table.read)
        a, also_a, b = (asyncio.create_task(holding.wait(key, 60)) for key in "aab")
        await table.polled_for("a", "b")
        table.finished["a"] = "paid"
        assert (await a, await also_a) == ("paid", "paid")
        await table.polled_for("b")
        assert not b.done()
        table.finished["b"] = "closed"
        assert await b == "closed"

    asyncio.run(run())


def test_polls_stop_when_the_time_runs_out_and_start_again_for_the_next_request():
    async def run():
        table = Table()
        holding = Watcher(table.read)
        assert await holding.wait("a", 0.01) is None
        await asyncio.gather(*(asyncio.all_tasks() - {asyncio.current_task()}))
        table.finished["b"] = "paid"
        assert await holding.wait("b", 60) == "paid"
        assert table.polls[-1] == ["b"]

    asyncio.run(run())


@pytest.mark.parametrize("error", [OperationalError, KeyError])
def test_a_request_goes_on_waiting_through_a_failed_poll(error):
    table = Table()
    table.finished["a"], table.failures = "paid", [error()]
    assert asyncio.run(Watcher(table.read).wait("a", 60)) == "paid"
    assert len(table.polls) >= 2


def test_past_its_capacity_a_request_is_not_held_and_a_cancelled_one_makes_room(monkeypatch):
    monkeypatch.setattr(watcher, "CAPACITY", 1)

    async def run():
        table = Table()
        table.finished["b"] = "paid"
        holding = Watcher(table.read)
        held = asyncio.create_task(holding.wait("a", 60))
        await table.polled_for("a")
        assert await holding.wait("b", 60) is None
        held.cancel()
        await asyncio.wait([held])
        assert await holding.wait("b", 60) == "paid"

    asyncio.run(run())
