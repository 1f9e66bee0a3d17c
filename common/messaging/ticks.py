"""Ticks: Celery tasks without arguments that do whatever is due. Losing or repeating one is harmless."""

import logging
import uuid
from typing import Any

import orjson
from celery import Task
from django.db import close_old_connections

from common.databases import UNAVAILABLE
from common.messaging.broker import BrokerUnavailable
from common.messaging.publisher import Outgoing, publisher
from common.messaging.routes import QueueRoute

logger = logging.getLogger(__name__)


class Tick(Task):
    """A worker merges the ticks of one task that are waiting, so they never come as a burst."""

    parallel = False  # Whether one worker may run several at once.
    slow = False  # Whether it may take seconds. The pool gets one more process for each such task.

    @property
    def route(self) -> QueueRoute:
        """Celery's default queue, unless the task names another."""
        conf = self.app.conf
        return QueueRoute(conf.task_default_exchange, conf.task_default_routing_key, conf.task_default_queue)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        try:
            self.run(*args, **kwargs)
        except (*UNAVAILABLE, BrokerUnavailable) as error:
            logger.warning("%s waits for its next tick: %s", self.name, error)
            close_old_connections()


def enqueue(task_name: str, route: QueueRoute, expire_seconds: float, *args: object) -> None:
    """Send a task in Celery's envelope, confirmed and with a deadline. Raises BrokerUnavailable.

    The broker expires it. Celery's own `expires` compares two machines' clocks, so that a skewed one would
    discard every tick.
    """
    properties = {
        "application_headers": {"lang": "py", "task": task_name, "id": str(uuid.uuid4())},
        "content_encoding": "utf-8",
        "expiration": str(int(expire_seconds * 1000)),
    }
    publisher.publish_all([Outgoing(route, orjson.dumps([args, {}, {}]), properties)])
