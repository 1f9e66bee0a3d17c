"""A connection that gives up on a server that is silent or has been replaced.

Server-side timeouts cannot end the wait for a server that went silent without closing the connection.
"""

import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import psycopg

from common.postgres.deadline import ROLE_SECONDS, current_deadline
from common.postgres.primary import PrimaryFinder, Timeline

LATE_SECONDS = 1.0  # An answer that takes longer may mean that there has been a failover.
CANCEL_SECONDS = 0.3


class WatchedConnection(psycopg.Connection[Any]):
    finder: PrimaryFinder | None = None
    timeline: Timeline | None = None
    committing = False

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        return super().wait(self._watch(gen), interval, timeout)

    def _watch(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Passes on psycopg's exchange with the server, which is resumed at every `interval` at the latest."""
        started, seconds = time.monotonic(), current_deadline()
        ready = None
        while True:
            try:
                awaited = exchange.send(ready)
            except StopIteration as finished:
                return finished.value
            if self.finder and self.finder.is_replaced(self.timeline):
                self.pgconn.finish()
                raise psycopg.OperationalError("the database has a new primary")
            waited = time.monotonic() - started
            if waited > seconds:
                self._give_up()
                raise psycopg.OperationalError(f"the database did not answer within {seconds:g} s")
            if self.finder and self.timeline and LATE_SECONDS < waited < ROLE_SECONDS:
                self.finder.look_for_a_new_primary()
            ready = yield awaited

    def _give_up(self) -> None:
        # The server does not notice a closed connection while it waits for a lock, so the statement is cancelled.
        # A commit is left to wait: cancelling it would show other sessions rows that the standby does not have.
        if not self.committing:
            with suppress(psycopg.OperationalError):
                self.cancel_safe(timeout=CANCEL_SECONDS)
        self.pgconn.finish()
