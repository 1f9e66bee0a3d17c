"""The thread of a payments worker that calls the provider and sends the results.

It keeps nothing that matters in memory. If it dies, the next one finds the same work due.
"""

import logging
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import close_old_connections, connections

from common import backoff
from common.databases import PAYMENTS, UNAVAILABLE
from common.messaging.broker import BrokerUnavailable
from common.postgres.leases import Lease
from payments import replying
from payments.cards import calls, checking, due, provider_state, switching
from payments.cards.calls import FinishedCall
from payments.cards.pacing import MAX_IN_FLIGHT, Pacing
from payments.cards.polling import ChangePoller
from payments.models import Card, Checkout, ProviderCall, tallies
from payments.providers.base import Provider, describe, implements
from payments.results import results_of

logger = logging.getLogger(__name__)

BUSY_STEP_SECONDS = 0.04
IDLE_STEP_SECONDS = 0.15
LEASE_SECONDS, RENEW_SECONDS = 4, 1.0
FIRST_RECHECK_SECONDS, LONGEST_RECHECK_SECONDS = 2.0, 60.0  # While the provider fails its check.


class Runner:
    """Only the one that holds the lease calls the provider, so that all workers together keep to its rate limit.

    No payment depends on there being only one: calls are idempotent, and their answers are stored under a lock.
    """

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._lease = Lease(PAYMENTS, provider_state.LEASE_JOB, LEASE_SECONDS)
        self._threads = ThreadPoolExecutor(len(ProviderCall) * MAX_IN_FLIGHT + 2, "provider")
        self._pacing = Pacing(settings.PROVIDER_CALLS_PER_SECOND)
        self._poller = ChangePoller(provider, self._threads)
        self._lists_changes = implements(provider, "changes")
        self._in_flight: dict[object, Future[FinishedCall]] = {}  # By the id of its checkout or card.
        self._refunding: set[object] = set()  # Checkouts whose last call made a refund, and which have more to make.
        self._standing: provider_state.Standing | None = None  # None without the lease.
        self._renew_at = self._reply_at = self._check_at = 0.0
        self._check: Future[checking.Checked | None] | None = None
        self._failed_checks = 0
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
                is_a_bug = not isinstance(error, (*UNAVAILABLE, ImproperlyConfigured))
                logger.warning("Calls to the provider wait: %s", error, exc_info=is_a_bug)
                close_old_connections()
                started, gap = time.monotonic(), 1
            self._stopping.wait(started + gap - time.monotonic())
        connections.close_all()

    def _step(self) -> bool:
        """Returns whether there was work."""
        self._store_answers()
        if time.monotonic() >= self._renew_at:
            self._renew_lease()
        if self._standing is None or not self._lease.is_held:
            self._refunding.clear()
            return False
        work = due.find(self._pacing.room(), self._in_flight)
        for row, at in self._pacing.start(work.to_call):
            goes_on = row.pk in self._refunding
            self._refunding.discard(row.pk)
            self._in_flight[row.pk] = self._threads.submit(self._call, at, row, self._standing.deployment, goes_on)
        if work.has_notifications:
            due.take_notifications()
        if work.to_reply and time.monotonic() >= self._reply_at:
            self._reply(work.to_reply)
        if self._lists_changes:
            self._poller.step(self._standing)
        self._check_provider()
        return bool(self._in_flight or any(work))

    def _call(self, at: float, row: Checkout | Card, deployment: str, goes_on: bool) -> FinishedCall:
        time.sleep(max(0.0, at - time.monotonic()))
        return calls.make(self._provider, row, deployment, goes_on)

    def _store_answers(self) -> None:
        answered = [self._in_flight.pop(id).result() for id, call in list(self._in_flight.items()) if call.done()]
        for call in answered:
            kind = ProviderCall(call.row.call or "")
            self._pacing.finished(kind, call.answer)
            tallies.add(f"provider.{kind}.failed" if isinstance(call.answer, Exception) else f"provider.{kind}", 1)
        if answered:
            self._poller.note_activity()
            self._refunding |= calls.store(answered, polling=not self._lists_changes)

    def _renew_lease(self) -> None:
        if self._standing is None:  # A worker with the old settings may have opened pages since this one started.
            switching.require_none_stranded()
        error = self._pacing.outage() or self._poller.error
        trouble = describe(error) if error else None
        if trouble != self._trouble:
            logger.warning("%s", trouble or "The payment provider answers again.")
        self._trouble = trouble
        test_keys = self._provider.uses_test_keys()
        self._standing = provider_state.note_trouble(trouble, test_keys) if self._lease.take() else None
        self._renew_at = time.monotonic() + RENEW_SECONDS

    def _check_provider(self) -> None:
        """Once, and then again for as long as it fails."""
        if self._check is None:
            if time.monotonic() >= self._check_at:
                wanted = self._provider.checked_at_start
                self._check = self._threads.submit(lambda: checking.first_fault(self._provider) if wanted else None)
        elif self._check.done():
            check, self._check = self._check, None
            fault, pause = check.result(), float("inf")
            if not fault or fault.verdict == checking.BROKEN:  # With no answer, the last verdict stands.
                provider_state.note_checked(str(fault) if fault else None)
            if fault:
                logger.warning("The payment provider has yet to pass its check. %s", fault)
                pause = backoff.seconds(self._failed_checks, FIRST_RECHECK_SECONDS, LONGEST_RECHECK_SECONDS)
                self._failed_checks += 1
            self._check_at = time.monotonic() + pause

    def _reply(self, checkouts: list[Checkout]) -> None:
        try:
            replying.reply([result for checkout in checkouts for result in results_of(checkout)])
        except BrokerUnavailable as error:
            logger.warning("Results of card payments wait: %s", error)
            self._reply_at = time.monotonic() + 1
        else:
            due.note_replied(checkouts)
