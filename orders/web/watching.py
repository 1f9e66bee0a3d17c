"""Holding `?wait` requests until their orders are answered. All held requests share one poll."""

import asyncio
import contextlib
import logging
import time
from concurrent.futures import ThreadPoolExecutor

from django.db import close_old_connections

from common.databases import UNAVAILABLE
from orders.documents import OrderDocument, read_orders
from orders.models.order import AWAITING_ANSWER

logger = logging.getLogger(__name__)

CAPACITY = 50_000  # Held requests; past it, a request is answered at once.
SHORTEST_PAUSE_SECONDS = 0.002
LONGEST_PAUSE_SECONDS = 0.1
PAUSE_PER_ORDER_SECONDS = 0.00005  # Ten times the cost of looking, so polls take a tenth of a core.


class Watcher:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="watch")
        self._watchers: dict[str, set[asyncio.Future[OrderDocument]]] = {}
        self._held = 0
        self._newest_at = 0.0
        self._arrival = asyncio.Event()
        self._runner: asyncio.Task[None] | None = None

    async def answered(self, order_sn: str, seconds: float) -> OrderDocument | None:
        """The order once it awaits no answer from payments, or None if the time runs out."""
        if self._held >= CAPACITY:
            return None
        future: asyncio.Future[OrderDocument] = asyncio.get_running_loop().create_future()
        futures = self._watchers.setdefault(order_sn, set())
        futures.add(future)
        self._held += 1
        self._newest_at = time.monotonic()
        self._arrival.set()
        if self._runner is None:
            self._runner = asyncio.create_task(self._poll())
        try:
            async with asyncio.timeout(seconds):
                return await future
        except TimeoutError:
            return None
        finally:
            self._held -= 1
            futures.discard(future)
            if not futures:
                del self._watchers[order_sn]

    async def _poll(self) -> None:
        try:
            while self._watchers:
                await self._pause()
                orders = await asyncio.get_running_loop().run_in_executor(self._thread, _read, list(self._watchers))
                for order_sn, order in orders.items():
                    for future in self._watchers.get(order_sn, ()):
                        if not future.done():
                            future.set_result(order)
        finally:
            self._runner = None

    async def _pause(self) -> None:
        """Most answers come within milliseconds, so polls thin out as the newest request ages."""
        await asyncio.sleep(min(SHORTEST_PAUSE_SECONDS + len(self._watchers) * PAUSE_PER_ORDER_SECONDS, 0.5))
        self._arrival.clear()
        if (age := time.monotonic() - self._newest_at) > LONGEST_PAUSE_SECONDS:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(age / 10, LONGEST_PAUSE_SECONDS)):
                    await self._arrival.wait()


def _read(order_sns: list[str]) -> dict[str, OrderDocument]:
    try:
        return read_orders(order_sns, except_statuses=AWAITING_ANSWER)
    except UNAVAILABLE as error:
        logger.debug("Held requests go on waiting: %s", error)
        close_old_connections()
        time.sleep(LONGEST_PAUSE_SECONDS)
        return {}
