"""Holding requests until what they wait for has happened. One poll of the database serves them all."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from django.db import close_old_connections

from common.databases import UNAVAILABLE, keeping_plans
from common.web.exchange import Request

logger = logging.getLogger(__name__)

CAPACITY = 50_000  # Held requests; past it, a request is answered at once.
SHORTEST_PAUSE_SECONDS = 0.001
FEW_KEYS = 6  # Each of these adds the shortest pause. A busy machine needs its time for the orders themselves.
PAUSE_PER_AGE = 0.05  # So polling adds about this share to the time that the newest request has waited.
LONGEST_PAUSE_SECONDS = 0.1
PAUSE_PER_KEY_SECONDS = 0.00005  # Ten times the cost of looking, so polls take a tenth of a core.
UNWATCHED_SECONDS = 0.5  # Most waits are shorter, and are spared the cost of noticing that the client has left.

K = TypeVar("K", bound=Hashable)
R = TypeVar("R")


class Watcher(Generic[K, R]):
    def __init__(self, read: Callable[[list[K]], Mapping[K, R]]) -> None:
        """`read` gives the documents of those keys whose wait is over."""
        self._read = read
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="watch")
        self._waiting: dict[K, set[asyncio.Future[R]]] = {}
        self._held = 0
        self._newest_at = 0.0
        self._arrival: asyncio.Event | None = None  # While there is a runner.
        self._runner: asyncio.Task[None] | None = None

    async def wait(self, key: K, seconds: float, request: Request | None = None) -> R | None:
        """None if the time runs out, or the client of `request` leaves."""
        if self._held >= CAPACITY:
            return None
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        futures = self._waiting.setdefault(key, set())
        futures.add(future)
        self._held += 1
        self._newest_at = time.monotonic()
        if self._arrival is None:
            self._arrival = asyncio.Event()
            self._runner = asyncio.create_task(self._poll(self._arrival))
        self._arrival.set()
        try:
            await _hold(future, seconds, request)
            return future.result() if future.done() else None
        finally:
            self._held -= 1
            futures.discard(future)
            if not futures:
                del self._waiting[key]

    async def _poll(self, arrival: asyncio.Event) -> None:
        try:
            while await self._pause(arrival):
                loop = asyncio.get_running_loop()
                found = await loop.run_in_executor(self._thread, self._read_safely, list(self._waiting))
                for key, document in found.items():
                    for future in self._waiting.get(key, ()):
                        if not future.done():
                            future.set_result(document)
        finally:
            self._arrival = self._runner = None

    async def _pause(self, arrival: asyncio.Event) -> bool:
        """Most answers come within milliseconds, so polls thin out as the newest request ages. True if any waits."""
        keys = len(self._waiting)
        await asyncio.sleep(min(min(keys, FEW_KEYS) * SHORTEST_PAUSE_SECONDS + keys * PAUSE_PER_KEY_SECONDS, 0.5))
        arrival.clear()
        if (more := (time.monotonic() - self._newest_at) * PAUSE_PER_AGE) > SHORTEST_PAUSE_SECONDS:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(more - SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)):
                    await arrival.wait()
        return bool(self._waiting)

    @keeping_plans()
    def _read_safely(self, keys: list[K]) -> Mapping[K, R]:
        try:
            return self._read(keys)
        except UNAVAILABLE as error:
            logger.debug("Held requests go on waiting: %s", error)
        except Exception:
            logger.exception("Held requests go on waiting")
        close_old_connections()
        time.sleep(LONGEST_PAUSE_SECONDS)
        return {}


async def _hold(future: asyncio.Future[Any], seconds: float, request: Request | None) -> None:
    await asyncio.wait([future], timeout=min(seconds, UNWATCHED_SECONDS) if request else seconds)
    if request and not future.done() and seconds > UNWATCHED_SECONDS:
        gone = asyncio.ensure_future(request.gone())
        try:
            await asyncio.wait([future, gone], timeout=seconds - UNWATCHED_SECONDS, return_when="FIRST_COMPLETED")
        finally:
            gone.cancel()
