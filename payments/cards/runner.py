"""The thread of a payments worker that calls the provider and sends the results.

It keeps nothing that matters in memory. If it dies, the next one finds the same work due.
"""

import logging
import threading
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime, timedelta

from django.conf import settings
from django.db import close_old_connections, connections

from common.databases import UNAVAILABLE
from common.messaging.broker import BrokerUnavailable
from common.messaging.records import in_chunks
from payments import notifications, replying
from payments.cards import calls, due
from payments.cards.calls import Made
from payments.cards.pacing import MAX_IN_FLIGHT, Pace
from payments.cards.results import results_of
from payments.models import Call, Checkout, tallies
from payments.providers.base import Hint, Provider, Throttled

logger = logging.getLogger(__name__)

BUSY_STEP_SECONDS = 0.04
IDLE_STEP_SECONDS = 0.15
RENEW_SECONDS = 1.0
RELIST_SECONDS = 5.0  # After a list of changes failed.
LIST_OVERLAP = timedelta(minutes=2)  # For the provider's clock, and for changes that it lists late.
OPENS_YIELD_SECONDS = 0.5  # When another call is throttled: the provider may have one limit for all.


class Runner:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._id = uuid.uuid4()
        self._threads = ThreadPoolExecutor(len(Call) * MAX_IN_FLIGHT + 1, "provider")
        self._paces = {call: Pace(settings.PROVIDER_CALLS_PER_SECOND) for call in Call}
        self._in_flight: dict[int, Future[Made]] = {}
        self._lease: due.Lease | None = None
        self._renew_at = self._list_at = self._reply_at = 0.0
        self._listing: tuple[datetime, Future[list[Hint]]] | None = None
        self._list_error: BaseException | None = None
        self._polling = type(provider).changes is Provider.changes
        self._trouble: str | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="runner", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Answers that are still under way are dropped, as after a crash."""
        self._stopping.set()
        self._thread.join()
        self._threads.shutdown(wait=False)

    def _run(self) -> None:
        while not self._stopping.is_set():
            started = time.monotonic()
            try:
                gap = BUSY_STEP_SECONDS if self._step() else IDLE_STEP_SECONDS
            except Exception as error:
                logger.warning("Calls to the provider wait: %s", error, exc_info=not isinstance(error, UNAVAILABLE))
                close_old_connections()
                started, gap = time.monotonic(), 1
            self._stopping.wait(started + gap - time.monotonic())
        connections.close_all()

    def _step(self) -> bool:
        """Returns whether there was work."""
        self._store_answers()
        if time.monotonic() >= self._renew_at:
            self._renew_lease()
        if self._lease is None:
            return False
        work = due.find({call: pace.room() for call, pace in self._paces.items()}, self._in_flight)
        for checkout in work.to_call:
            self._paces[Call(checkout.call or "")].started()
            self._in_flight[checkout.pk] = self._threads.submit(calls.make, self._provider, checkout)
        if work.has_notifications:
            due.take_notifications()
        if work.to_reply and time.monotonic() >= self._reply_at:
            self._reply(work.to_reply)
        if not self._polling:
            self._list_changes(self._lease)
        return bool(self._in_flight or any(work))

    def _store_answers(self) -> None:
        answered = [self._in_flight.pop(id).result() for id, call in list(self._in_flight.items()) if call.done()]
        for made in answered:
            call = Call(made.checkout.call or "")
            self._paces[call].finished(made.answer)
            tallies.add(f"provider.{call}.failed" if isinstance(made.answer, Exception) else f"provider.{call}", 1)
            if isinstance(made.answer, Throttled) and call != Call.OPEN:
                self._paces[Call.OPEN].pause(OPENS_YIELD_SECONDS)
        if answered:
            calls.store(answered, polling=self._polling)

    def _renew_lease(self) -> None:
        error = next(filter(None, [*(pace.outage() for pace in self._paces.values()), self._list_error]), None)
        trouble = calls.describe(error) if error else None
        if trouble != self._trouble:
            logger.warning("%s", trouble or "The payment provider answers again.")
        self._trouble = trouble
        self._lease = due.hold_lease(self._id, trouble)
        self._renew_at = time.monotonic() + RENEW_SECONDS

    def _reply(self, checkouts: list[Checkout]) -> None:
        try:
            replying.reply([result for checkout in checkouts for result in results_of(checkout)])
        except BrokerUnavailable as error:
            logger.warning("Results of card payments wait: %s", error)
            self._reply_at = time.monotonic() + 1
        else:
            due.note_replied(checkouts)

    def _list_changes(self, lease: due.Lease) -> None:
        """Finds the notifications that never came."""
        if self._listing is None:
            if time.monotonic() >= self._list_at:
                since = lease.listed_until - LIST_OVERLAP
                self._listing = lease.now, self._threads.submit(lambda: list(self._provider.changes(since)))
        elif self._listing[1].done():
            (until, listing), self._listing = self._listing, None
            self._list_error = listing.exception()
            pause = settings.PROVIDER_POLL_SECONDS
            self._list_at = time.monotonic() + (min(pause, RELIST_SECONDS) if self._list_error else pause)
            if not self._list_error:
                for hints in in_chunks(listing.result(), 5000):
                    notifications.keep(hints)
                due.note_listed(until)
