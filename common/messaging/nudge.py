"""Sending a tick as soon as there is work for it. Best effort: beat's own tick finds the work otherwise."""

import logging
import os
import threading
import time

from django.conf import settings

from common.messaging import ticks
from common.messaging.broker import BrokerUnavailable
from common.messaging.routes import QueueRoute

logger = logging.getLogger(__name__)

EXPIRE_SECONDS = 2

# A quiet system sends each message at once. A busy one gathers them for this long, since every scan costs
# three services a commit.
BUSY_GAP_SECONDS = 0.04
BURST = 5
# Transactions of many hundreds of records mean that the machine is full. Fewer scans then leave it more time.
GAP_PER_RECORD_SECONDS = 0.0003


class Nudger:
    def __init__(self, task_name: str, route: QueueRoute) -> None:
        self._task_name = task_name
        self._route = route
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._wanted = threading.Event()
        self._started = threading.Lock()
        self._gap = BUSY_GAP_SECONDS

    def nudge(self, records: int = 1) -> None:
        if settings.BROKER_URLS:
            self._gap = max(BUSY_GAP_SECONDS, records * GAP_PER_RECORD_SECONDS)
            self._wanted.set()
            if self._started.acquire(blocking=False):
                threading.Thread(target=self._run, name="nudge", daemon=True).start()

    def _run(self) -> None:
        earliest = 0.0
        while self._wanted.wait():
            now = time.monotonic()
            earliest = max(earliest + self._gap, now - BURST * BUSY_GAP_SECONDS)
            time.sleep(max(0.0, earliest - now))
            self._wanted.clear()
            try:
                ticks.enqueue(self._task_name, self._route, EXPIRE_SECONDS)
            except BrokerUnavailable as error:
                logger.info("%s waits for beat: %s", self._task_name, error)
                time.sleep(1)
