"""Reading the provider's list of changes, which finds the notifications that never came."""

import time
from concurrent.futures import Executor, Future
from datetime import datetime, timedelta

from django.conf import settings

from common import backoff
from common.messaging.records import in_chunks
from payments import notifications
from payments.cards import provider_state
from payments.providers.base import Hint, Provider

IDLE_POLLS = 10  # A shop where nothing is going on polls this many times less often: providers ration reads.
FIRST_RETRY_SECONDS = 5.0
OVERLAP = timedelta(minutes=2)  # For the provider's clock, and for changes that it lists late.


class ChangePoller:
    def __init__(self, provider: Provider, threads: Executor) -> None:
        self.error: BaseException | None = None
        self._provider = provider
        self._threads = threads
        self._listing: tuple[datetime, Future[list[Hint]]] | None = None
        self._listed_at = self._active_at = float("-inf")
        self._failures = 0
        self._retry_pause = 0.0

    def note_activity(self) -> None:
        """A call was made, so more may follow from it."""
        self._active_at = time.monotonic()

    def step(self, standing: provider_state.Standing) -> None:
        if self._listing is None:
            if time.monotonic() >= self._listed_at + self._pause(standing):
                since = standing.listed_until - OVERLAP
                self._listing = standing.now, self._threads.submit(lambda: list(self._provider.changes(since)))
        elif self._listing[1].done():
            (until, listing), self._listing = self._listing, None
            self._listed_at, self.error = time.monotonic(), listing.exception()
            if self.error:
                poll = settings.PROVIDER_POLL_SECONDS
                self._retry_pause = backoff.seconds(self._failures, min(poll, FIRST_RETRY_SECONDS), poll * IDLE_POLLS)
                self._failures += 1
                return
            self._failures = 0
            for hints in in_chunks(listing.result(), 5000):
                notifications.keep(hints)
            provider_state.note_listed(until)

    def _pause(self, standing: provider_state.Standing) -> float:
        poll: float = settings.PROVIDER_POLL_SECONDS
        is_busy = standing.has_open_pages or time.monotonic() < self._active_at + poll * IDLE_POLLS
        pause = poll if is_busy else poll * IDLE_POLLS
        return min(pause, self._retry_pause) if self.error else pause
