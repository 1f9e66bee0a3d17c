"""Waking a sender as soon as new messages are committed. Best effort: beat's scan finds them otherwise."""

import logging
import os
import threading
import time

from django.conf import settings
from django.db import transaction

from common.databases import ORDERS
from common.messaging import ticks, topology
from common.messaging.broker import BrokerUnavailable

logger = logging.getLogger(__name__)

SCAN_TASK = "orders.tasks.scan_outbox"
EXPIRE_SECONDS = 2

# A quiet system sends each message at once. A busy one gathers them for this long, since every scan costs
# three services a commit.
BUSY_GAP_SECONDS = 0.04
BURST = 5


class Nudger:
    def __init__(self) -> None:
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._wanted = threading.Event()
        self._started = threading.Lock()

    def nudge(self) -> None:
        if settings.BROKER_URLS:
            self._wanted.set()
            if self._started.acquire(blocking=False):
                threading.Thread(target=self._run, name="nudge", daemon=True).start()

    def _run(self) -> None:
        earliest = 0.0
        while self._wanted.wait():
            now = time.monotonic()
            earliest = max(earliest + BUSY_GAP_SECONDS, now - BURST * BUSY_GAP_SECONDS)
            time.sleep(max(0.0, earliest - now))
            self._wanted.clear()
            try:
                ticks.enqueue(SCAN_TASK, topology.OUTBOX, EXPIRE_SECONDS)
            except BrokerUnavailable as error:
                logger.info("New messages wait for the next scan: %s", error)
                time.sleep(1)


_nudger = Nudger()


def nudge_after_commit() -> None:
    transaction.on_commit(_nudger.nudge, using=ORDERS)
