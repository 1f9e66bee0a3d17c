"""A limit on each buyer's requests a second, counted in this process's memory."""

import functools
import time

from django.conf import settings

from common.refusals import Code, Refusal


class RateLimit:
    def __init__(self, per_second: int) -> None:
        self._per_second = per_second
        self._second = 0
        self._counts: dict[str, int] = {}  # Forgotten every second, which bounds it.

    def count(self, user_id: str, now: float) -> None:
        if int(now) != self._second:
            self._second, self._counts = int(now), {}
        self._counts[user_id] = seen = self._counts.get(user_id, 0) + 1
        if 0 < self._per_second < seen:
            raise Refusal(Code.RATE_LIMITED, f"A buyer may send {self._per_second} requests a second.")


@functools.cache
def _shared() -> RateLimit:
    return RateLimit(settings.BUYER_REQUESTS_PER_SECOND)


def count_request(user_id: str) -> None:
    _shared().count(user_id, time.monotonic())
