"""Public reads, which a crowd repeats thousands of times a second."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from django.conf import settings

from common.refusals import Refusal
from common.web.batcher import BATCH_SIZE, Batcher

WINDOW_SECONDS = 0.25  # So in a crowd an answer may be this old.
EXACT_READS = 4  # Of one key in each window. Those after them share the last one's answer.

K = TypeVar("K", bound=Hashable)
R = TypeVar("R")


class SharedReads(Generic[K, R]):
    def __init__(self, load: Callable[[Sequence[K]], Sequence[R | Refusal]], size: int = BATCH_SIZE) -> None:
        self._batcher: Batcher[K, R] = Batcher(load, settings.INTAKE_QUEUE_SIZE, size)
        self._window_ends = 0.0
        self._reads: Counter[K] = Counter()
        self._latest: dict[K, asyncio.Future[R | Refusal]] = {}

    async def read(self, key: K, fresh: bool = False) -> R | Refusal:
        """The result is shared, so do not change it. A `fresh` one is never older than the request."""
        if fresh:
            return await self._batcher.submit(key, urgent=True)
        if (now := time.monotonic()) > self._window_ends:
            self._window_ends, self._reads, self._latest = now + WINDOW_SECONDS, Counter(), {}
        if self._reads[key] < EXACT_READS:
            self._latest[key] = self._batcher.submit(key)
            self._reads[key] += 1
        return await asyncio.shield(self._latest[key])
