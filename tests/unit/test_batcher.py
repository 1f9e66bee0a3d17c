import asyncio
import threading

import pytest
from django.db import DataError, OperationalError

from common.refusals import Code, Refusal
from common.web import batcher, shared_reads
from common.web.batcher import Batcher, Later
from common.web.shared_reads import SharedReads
from common.web.threads import Threads


class Handler:
    """Keeps its batches, and blocks in each until `release` is set."""

    __name__ = "handler"

    def __init__(self, decide=lambda request: request):
        self.decide, self.batches = decide, []
        self.entered, self.release = threading.Event(), threading.Event()

    def __call__(self, requests):
        self.batches.append(list(requests))
        self.entered.set()
        assert self.release.wait(30)
        return [self.decide(request) for request in requests]


def answers(handler, meanwhile, capacity=100, **options):
    """Submits "first", and runs `meanwhile(batcher)` while that is handled. Gives what its futures come to."""

    async def run():
        queue = Batcher(handler, capacity, **options)
        first = queue.submit("first")
        await asyncio.to_thread(handler.entered.wait)
        try:
            futures = meanwhile(queue)
        finally:
            handler.release.set()
        await first
        return [getattr(outcome, "code", outcome) for outcome in await asyncio.gather(*futures)]

    return asyncio.run(run())


def test_requests_that_arrive_during_a_batch_share_the_next_and_get_their_own_answers():
    handler = Handler(str.upper)
    assert answers(handler, lambda queue: [queue.submit(letter) for letter in "abc"], size=2) == ["A", "B", "C"]
    assert handler.batches == [["first"], ["a", "b"], ["c"]]


def test_a_full_queue_refuses_at_once_but_takes_an_urgent_request_into_the_next_batch():
    def crowd_then_shop(queue):
        crowd = [queue.submit(letter) for letter in "abc"]
        with pytest.raises(Refusal, match="Too many requests"):
            queue.submit("d")
        return [*crowd, queue.submit("shop", urgent=True)]

    handler = Handler()
    answers(handler, crowd_then_shop, capacity=3, size=2)
    assert handler.batches[1:] == [["a", "shop"], ["b", "c"]]


def test_a_request_that_waited_too_long_is_refused_and_never_handled(monkeypatch):
    def grow_old(queue):
        monkeypatch.setattr(batcher, "PATIENCE_SECONDS", 0)
        return [queue.submit("a"), queue.submit("b", urgent=True)]

    handler = Handler()
    assert answers(handler, grow_old) == [Code.UNAVAILABLE] * 2
    assert handler.batches == [["first"]]


def test_an_undecided_request_comes_again_and_holds_up_no_other():
    verdicts = {"first": ["ok"], "locked": [Later.LATER, Later.LATER, "at last"], "free": ["ok"]}
    handler = Handler(lambda request: verdicts[request].pop(0))
    assert answers(handler, lambda queue: [queue.submit("locked"), queue.submit("free")]) == ["at last", "ok"]
    assert handler.batches[1:] == [["locked", "free"], ["locked"], ["locked"]]


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (DataError, ["a", Code.INTERNAL_ERROR, "c"]),
        (OperationalError, [Code.UNAVAILABLE] * 3),
        (KeyError, [Code.INTERNAL_ERROR] * 3),
    ],
)
def test_only_a_bad_value_is_isolated_and_an_outage_is_503(error, expected):
    def decide(request):
        if request == "b":
            raise error
        return request

    assert answers(Handler(decide), lambda queue: [queue.submit(letter) for letter in "abc"]) == expected


def test_a_cancelled_request_fails_no_neighbour():
    def one_leaves(queue):
        queue.submit("a").cancel()
        return [queue.submit("b")]

    assert answers(Handler(), one_leaves) == ["b"]


def test_a_crowd_shares_a_few_reads_of_each_key_and_a_fresh_read_is_its_own(monkeypatch):
    monkeypatch.setattr(shared_reads, "WINDOW_SECONDS", 3600)
    loaded = []

    def load(keys):
        loaded.extend(keys)
        return [len(loaded)] * len(keys)

    async def run():
        reads = SharedReads(load)
        crowd = [await reads.read("item") for _ in range(50)]
        return crowd, await reads.read("other"), await reads.read("item", fresh=True)

    assert asyncio.run(run()) == ([1, 2, 3] + [4] * 47, 5, 6)


def test_a_shared_answer_ends_with_its_window(monkeypatch):
    monkeypatch.setattr(shared_reads, "WINDOW_SECONDS", 0)
    versions = iter(range(100))

    async def run():
        reads = SharedReads(lambda keys: [next(versions) for _ in keys])
        return [await reads.read("item") for _ in range(10)]

    assert asyncio.run(run()) == list(range(10))


def test_threads_refuse_past_their_backlog_and_take_work_again_afterwards():
    async def run():
        threads, release = Threads("test", count=1, backlog=1), threading.Event()
        held = [asyncio.create_task(threads.run(release.wait, 30)) for _ in range(2)]
        await asyncio.sleep(0)
        with pytest.raises(Refusal, match="Too many requests"):
            await threads.run(str, 1)
        release.set()
        await asyncio.gather(*held)
        return await threads.run(str, 1)

    assert asyncio.run(run()) == "1"
