"""django-celery-beat's scheduler, made to outlast any outage of the broker or the database."""

import logging
import signal
import time
from typing import Any

from celery import signals
from django.db import close_old_connections
from django.utils import timezone
from django_celery_beat.schedulers import DatabaseScheduler

from common.databases import ORDERS, UNAVAILABLE
from common.messaging import ticks
from common.messaging.broker import BrokerUnavailable
from common.postgres.deadline import use_role_deadline
from common.startup.requirements import require
from seckill_project.celery import exiting_on_wrong_settings

logger = logging.getLogger(__name__)

DEFAULT_EXPIRE_SECONDS = 60
ASK_FOR_CHANGES_SECONDS = 1


class Scheduler(DatabaseScheduler):
    producer = None  # Celery's own connection has no deadlines, and waits up to 30 s between tries.
    _asked_at = 0.0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        with exiting_on_wrong_settings():
            require("Beat", databases=(ORDERS,), broker=True)
        use_role_deadline()
        super().__init__(*args, **kwargs)

    def setup_schedule(self) -> None:
        try:
            super().setup_schedule()
        except UNAVAILABLE as error:
            self._read_again_later(error)

    def schedule_changed(self) -> bool:
        """The library asks the database at each look at the schedule, which is several times for every tick."""
        if time.monotonic() - self._asked_at < ASK_FOR_CHANGES_SECONDS:
            return False
        self._asked_at = time.monotonic()
        return bool(super().schedule_changed())

    def tick(self, *args: Any, **kwargs: Any) -> float:
        try:
            self._forget_runs_in_the_future()
            return float(super().tick(*args, **kwargs))
        except UNAVAILABLE as error:
            self._read_again_later(error)
            return 1.0

    def _forget_runs_in_the_future(self) -> None:
        """After this clock was set back, or a beat with a faster one ran, no tick would come until it caught up."""
        entries, now = self.schedule.values(), timezone.now()
        for entry in entries:
            if entry.model.interval_id and entry.last_run_at > now:
                entry.last_run_at, self._heap = now, None

    def _read_again_later(self, error: Exception) -> None:
        logger.warning("Beat cannot read its schedule: %s", error)
        close_old_connections()
        # The scheduler counts a read as done before it tries, and a tick may have taken an entry off its heap.
        self._initial_read, self._heap = True, None

    def apply_entry(self, entry: Any, producer: Any = None) -> None:
        task = self.app.tasks.get(entry.task)
        if not isinstance(task, ticks.Tick):
            super().apply_entry(entry, producer)
            return
        try:
            ticks.enqueue(task.name, task.route, entry.model.expire_seconds or DEFAULT_EXPIRE_SECONDS)
        except BrokerUnavailable as error:
            logger.warning("Beat skips %s: %s", entry.name, error)


@signals.beat_init.connect
def stop_between_ticks(sender: Any, **kwargs: Any) -> None:
    """Celery's own handler saves the schedule at once. In mid-query it waits for ever on the connection's lock."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sender.stop())
