"""Which calls to the provider may start now."""

import bisect
import itertools
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from payments.models import Card, Checkout, ProviderCall
from payments.providers.base import Throttled, Unavailable

# All kinds together may make this many times the calls of one. Stripe allows four, and the shop needs some of them.
ALL_KINDS = 3
MAX_IN_FLIGHT = 32  # Of one kind.
BURST_SECONDS = 0.4  # Of calls that may start together after a quiet time.
CATCH_UP_SECONDS = 0.7  # Likewise with a backlog, so that a slow step of the runner wastes none of the limit.
AHEAD_SECONDS = 0.4  # A call is booked this long before it may start, so that it need not wait for the next step.
FAILURES_OF_AN_OUTAGE = 3  # In a row. From then on, one call at a time finds out whether it is over.
THROTTLED_PAUSE_SECONDS = 0.2
OPENS_YIELD_SECONDS = 0.5  # When another call is throttled: the provider may have one limit for all.
LONGEST_PAUSE_SECONDS = 2.0
TROUBLE_SECONDS = 60.0  # A failure that no call has followed is forgotten after this.


class Pacing:
    def __init__(self, calls_per_second: int) -> None:
        self._breakers = {kind: CircuitBreaker() for kind in ProviderCall}
        together, own = RateLimit(calls_per_second * ALL_KINDS), {k: RateLimit(calls_per_second) for k in ProviderCall}
        # The limits that a call of each kind counts towards. A refund is two calls, of which the first is a look-up.
        self._limits = {kind: [own[kind], together] for kind in ProviderCall}
        self._limits[ProviderCall.REFUND] += self._limits[ProviderCall.LOOK_UP]
        self._turns = deque(itertools.product(ProviderCall, (Checkout, Card)))

    def room(self) -> dict[ProviderCall, int]:
        """How many of each kind could start, if no other did."""
        return {kind: self._room_for(kind) for kind in ProviderCall}

    def start(self, due: Iterable[Checkout | Card]) -> Iterator[tuple[Checkout | Card, float]]:
        """Those that may start, each with the time at which it may, on the monotonic clock.

        The kinds take turns, as do checkouts and cards, so no crowd holds up the others.
        """
        waiting: dict[tuple[str | None, type], deque[Checkout | Card]] = defaultdict(deque)
        for row in due:
            waiting[row.call, type(row)].append(row)
        while turn := next((turn for turn in self._turns if waiting[turn] and self._room_for(turn[0])), None):
            self._turns.remove(turn)
            self._turns.append(turn)
            self._breakers[turn[0]].started()
            at = max(limit.free_at() for limit in self._limits[turn[0]])
            for limit in self._limits[turn[0]]:
                limit.take(at)
            yield waiting[turn].popleft(), at

    def finished(self, kind: ProviderCall, answer: object) -> None:
        self._breakers[kind].finished(answer)
        if isinstance(answer, Throttled) and kind != ProviderCall.OPEN:
            self._breakers[ProviderCall.OPEN].pause(OPENS_YIELD_SECONDS)

    def outage(self) -> Unavailable | None:
        return next(filter(None, (breaker.outage() for breaker in self._breakers.values())), None)

    def _room_for(self, kind: ProviderCall) -> int:
        return min(self._breakers[kind].room(), *(limit.room() for limit in self._limits[kind]))


class RateLimit:
    """A token bucket spreads the calls, and a count of the last second's keeps any burst within the limit."""

    def __init__(self, calls_per_second: int) -> None:
        self._rate = calls_per_second
        self._tokens = 1.0
        self._filled_at = time.monotonic()
        self._starts: list[float] = []  # Sorted, from a second ago on.

    def room(self) -> int:
        now = time.monotonic()
        most = 1 + self._rate * (CATCH_UP_SECONDS if self._tokens < 1 else BURST_SECONDS)
        self._tokens = max(self._tokens, min(self._tokens + (now - self._filled_at) * self._rate, most))
        self._filled_at = now
        del self._starts[: bisect.bisect(self._starts, now - 1)]
        soon_free = bisect.bisect(self._starts, now - 1 + AHEAD_SECONDS)
        return max(0, min(int(self._tokens), self._rate - len(self._starts) + soon_free))

    def free_at(self) -> float:
        return max(time.monotonic(), self._starts[-self._rate] + 1 if len(self._starts) >= self._rate else 0)

    def take(self, at: float) -> None:
        self._tokens -= 1
        bisect.insort(self._starts, at)


class CircuitBreaker:
    """Slows one kind of call down while the provider fails it."""

    def __init__(self) -> None:
        self._paused_until = 0.0
        self._in_flight = 0
        self._failures = 0
        self._last_failure: tuple[float, Unavailable] | None = None

    def room(self) -> int:
        if time.monotonic() < self._paused_until:
            return 0
        return max(0, (1 if self._failures >= FAILURES_OF_AN_OUTAGE else MAX_IN_FLIGHT) - self._in_flight)

    def started(self) -> None:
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
