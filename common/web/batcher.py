"""Many concurrent requests, one database call."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from typing import Generic, TypeVar

from django.db import DataError, close_old_connections

from common.databases import UNAVAILABLE
from common.refusals import Refusal
from common.web import problems

logger = logging.getLogger(__name__)

BATCH_SIZE = 1000
PATIENCE_SECONDS = 3.0  # A request that has waited this long is told to come back.
RETRY_SECONDS = 0.005

T = TypeVar("T")
R = TypeVar("R")


class Later(Enum):
    """A handler's answer for a request that it could not decide yet."""

    LATER = "later"


class Batcher(Generic[T, R]):
    """Gathers the requests that arrive while the previous batch is handled.

    One thread, and so one database connection, serves them all however slow the database is.
    """

    def __init__(self, handle: Callable[[Sequence[T]], Sequence[R | Refusal | Later]], capacity: int) -> None:
        self._handle = handle
        self._capacity = capacity
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=handle.__name__)
        self._waiting: deque[tuple[T, asyncio.Future[R | Refusal], float]] = deque()
        self._runner: asyncio.Task[None] | None = None

    def submit(self, request: T) -> asyncio.Future[R | Refusal]:
        if len(self._waiting) >= self._capacity:
            raise problems.unavailable("Too many requests are waiting.")
        loop = asyncio.get_running_loop()
        future: asyncio.Future[R | Refusal] = loop.create_future()
        self._waiting.append((request, future, time.monotonic()))
        if self._runner is None:
            self._runner = loop.create_task(self._run())
        return future

    async def _run(self) -> None:
        try:
            while self._waiting:
                await self._handle_next_batch()
        finally:
            self._runner = None

    async def _handle_next_batch(self) -> None:
        too_old = time.monotonic() - PATIENCE_SECONDS
        batch: list[tuple[T, asyncio.Future[R | Refusal], float]] = []
        while self._waiting and len(batch) < BATCH_SIZE:
            _, future, arrived = entry = self._waiting.popleft()
            if arrived > too_old:
                batch.append(entry)
            elif not future.done():
                future.set_result(problems.unavailable())
        if not batch:
            return
        requests = [request for request, _, _ in batch]
        results = await asyncio.get_running_loop().run_in_executor(self._thread, self._handle_safely, requests)
        for entry, result in zip(batch, results, strict=True):
            if isinstance(result, Later):
                self._waiting.append(entry)
            elif not entry[1].done():
                entry[1].set_result(result)
        if all(result is Later.LATER for result in results):
            await asyncio.sleep(RETRY_SECONDS)

    def _handle_safely(self, requests: Sequence[T]) -> Sequence[R | Refusal | Later]:
        try:
            return self._handle(requests)
        except UNAVAILABLE as error:
            logger.warning("%d requests get 503: %s", len(requests), error)
            close_old_connections()
            return [problems.unavailable()] * len(requests)
        except Exception as error:
            if isinstance(error, DataError) and len(requests) > 1:  # Rolled back, by one request's fault.
                half = len(requests) // 2
                return [*self._handle_safely(requests[:half]), *self._handle_safely(requests[half:])]
            logger.exception("%d requests failed", len(requests))
            close_old_connections()
            return [problems.internal_error()] * len(requests)
