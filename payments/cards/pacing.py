"""How many calls of one kind may start now."""

import time

from payments.providers.base import Throttled, Unavailable

MAX_IN_FLIGHT = 32
BURST_SECONDS = 0.2  # Of calls that may start together after a quiet time.
CATCH_UP_SECONDS = 0.7  # Likewise with a backlog, so that a slow step of the runner wastes none of the limit.
FAILURES_OF_AN_OUTAGE = 3  # In a row. From then on, one call at a time finds out whether it is over.
THROTTLED_PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 2.0
TROUBLE_SECONDS = 60.0  # A failure that no call has followed is forgotten after this.


class Pace:
    """A token bucket, with a circuit breaker."""

    def __init__(self, calls_per_second: float) -> None:
        self._rate = calls_per_second
        self._tokens = 1.0
        self._filled_at = time.monotonic()
        self._paused_until = 0.0
        self._in_flight = 0
        self._failures = 0
        self._last_failure: tuple[float, Unavailable] | None = None

    def room(self) -> int:
        now = time.monotonic()
        most = 1 + self._rate * (CATCH_UP_SECONDS if self._tokens < 1 else BURST_SECONDS)
        self._tokens = min(self._tokens + (now - self._filled_at) * self._rate, most)
        self._filled_at = now
        if now < self._paused_until:
            return 0
        width = 1 if self._failures >= FAILURES_OF_AN_OUTAGE else MAX_IN_FLIGHT
        return max(0, min(int(self._tokens), width - self._in_flight))

    def started(self) -> None:
        self._tokens -= 1
        self._in_flight += 1

    def finished(self, answer: object) -> None:
        self._in_flight -= 1
        if not isinstance(answer, Unavailable):
            self._failures = 0
            return
        self._failures += 1
        self._last_failure = time.monotonic(), answer
        if isinstance(answer, Throttled):
            self.pause(min(THROTTLED_PAUSE_SECONDS * max(1, self._failures // 4), LONGEST_PAUSE_SECONDS))
        elif self._failures >= FAILURES_OF_AN_OUTAGE:
            self.pause(min(self._failures / 10, LONGEST_PAUSE_SECONDS))

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def outage(self) -> Unavailable | None:
        if self._failures >= FAILURES_OF_AN_OUTAGE and self._last_failure:
            at, error = self._last_failure
            if time.monotonic() - at < TROUBLE_SECONDS:
                return error
        return None
