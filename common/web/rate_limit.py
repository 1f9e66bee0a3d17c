"""A limit on each buyer's requests a second, counted in this process's memory."""

import time

from django.conf import settings

from common.refusals import Code, Refusal

_second = 0
_counts: dict[str, int] = {}  # Forgotten every second, which bounds it.
_allowed: int = settings.BUYER_REQUESTS_PER_SECOND


def count_request(user_id: str) -> None:
    global _second, _counts
    if (second := int(time.monotonic())) != _second:
        _second, _counts = second, {}
    _counts[user_id] = seen = _counts.get(user_id, 0) + 1
    if 0 < _allowed < seen:
        raise Refusal(Code.RATE_LIMITED, f"A buyer may send {_allowed} requests a second.")
