"""Many concurrent requests, one database call."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from operator import itemgetter
from typing import Generic, TypeVar

from django.db import DataError

from common.batches import halving
from common.refusals import Refusal
from common.web import problems
from common.web.threads import refusal_for

BATCH_SIZE = 1000
PATIENCE_SECONDS = 3.0  # A request that has waited this long is told to come back.
RETRY_SECONDS = 0.005
# Middling batches, back to back, take the cores from the later stages of the same orders. So the thread then rests for
# as long as it worked. It needs no rest after a few requests, and can afford none with a crowd waiting.
# Without the rest, batches are smaller, and the benchmark `steady` takes 5% more CPU for each order.
SMALL_BATCH, LONG_QUEUE = 10, 250
LONGEST_REST_SECONDS = 0.025

T = TypeVar("T")
R = TypeVar("R")

# When it arrived, the request, its answer, and whether it is urgent.
Waiting = tuple[float, T, asyncio.Future[R | Refusal], bool]


class Later(Enum):
    """A handler's answer for a request that it could not decide yet."""

    LATER = "later"


class Batcher(Generic[T, R]):
    """Gathers the requests that arrive while the previous batch is handled.

    One thread, and so one database connection, serves them all however slow the database is.
    """

    def __init__(
        self, handle: Callable[[Sequence[T]], Sequence[R | Refusal | Later]], capacity: int, size: int = BATCH_SIZE
    ) -> None:
        self._handle = handle
        self._capacity = capacity
        self._size = size
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=handle.__name__)
        self._queues: dict[bool, deque[Waiting[T, R]]] = {True: deque(), False: deque()}
        self._runner: asyncio.Task[None] | None = None

    def submit(self, request: T, urgent: bool = False) -> asyncio.Future[R | Refusal]:
        """Urgent requests have a queue of their own, which a crowd cannot fill, and get into a batch first."""
        queue = self._queues[urgent]
        if len(queue) >= self._capacity:
            raise problems.overloaded()
        if self._runner is None:
            self._runner = asyncio.create_task(self._run())
        # `get_running_loop` would make a system call for each request.
        future: asyncio.Future[R | Refusal] = self._runner.get_loop().create_future()
        queue.append((time.monotonic(), request, future, urgent))
        return future

    async def _run(self) -> None:
        try:
            while batch := self._next_batch():
                started = time.monotonic()
                await self._answer(batch)
                if len(batch) >= SMALL_BATCH and sum(map(len, self._queues.values())) < LONG_QUEUE:
                    await asyncio.sleep(min(time.monotonic() - started, LONGEST_REST_SECONDS))
        finally:
            self._runner = None

    def _next_batch(self) -> list[Waiting[T, R]]:
        too_old = time.monotonic() - PATIENCE_SECONDS
        batch: list[Waiting[T, R]] = []
        for queue in self._queues.values():
            while queue and (len(batch) < self._size or queue[0][0] <= too_old):
                arrived, _, future, _ = entry = queue.popleft()
                if arrived > too_old:
                    batch.append(entry)
                elif not future.done():
                    future.set_result(problems.unavailable())
        batch.sort(key=itemgetter(0))  # The last unit goes to whoever asked first.
        return batch

    async def _answer(self, batch: list[Waiting[T, R]]) -> None:
        requests = [entry[1] for entry in batch]
        results = await asyncio.get_running_loop().run_in_executor(self._thread, self._handle_safely, requests)
        for entry, result in zip(batch, results, strict=True):
            _, _, future, urgent = entry
            if result is Later.LATER:
                self._queues[urgent].append(entry)
            elif not future.done():
                future.set_result(result)
        if all(result is Later.LATER for result in results):
            await asyncio.sleep(RETRY_SECONDS)

    def _handle_safely(self, requests: Sequence[T]) -> Sequence[R | Refusal | Later]:
        """A DataError is one request's fault, and has rolled the whole batch back."""
        return halving(
            self._handle,
            requests,
            may_be_one_item=lambda error: isinstance(error, DataError),
            failed=lambda part, error: [refusal_for(error, len(part))] * len(part),
        )
