"""Starting a tick as soon as there is work for it. Best effort: beat's own tick finds the work otherwise.

A nudge is an empty, transient message whose key is the task's name. Each worker hears it on an exclusive queue of its
own, which unlike a quorum queue waits for no disk. The nudges that arrive while the task runs start it once more.
"""

import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Mapping

from amqp.exceptions import ChannelError
from django.conf import settings
from kombu import Connection, Consumer, Exchange, Message, Queue, binding

from common.messaging import ticks
from common.messaging.broker import BrokerUnavailable
from common.messaging.publisher import Outgoing, publisher
from common.messaging.routes import QueueRoute

logger = logging.getLogger(__name__)

EXPIRE_SECONDS = 2
MOST_WAITING = 100  # In the queue of a worker that has stopped reading.

# A nudge leaves at once, and the next one keeps this distance from it. The gap per record matters only above about
# 3,000 records a second. The machine is then full, and fewer scans leave it more time.
SHORTEST_GAP_SECONDS = 0.005
GAP_PER_RECORD_SECONDS = 0.0003
GAP_UNHEARD_SECONDS = 0.05


class Nudger:
    def __init__(self, task_name: str, route: QueueRoute) -> None:
        self._task_name = task_name
        self._route = route
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._wanted = threading.Event()
        self._started = threading.Lock()
        self._records = 1

    def nudge(self, records: int = 1) -> None:
        if settings.BROKER_URLS:
            self._records = records
            self._wanted.set()
            if self._started.acquire(blocking=False):
                threading.Thread(target=self._run, name="nudge", daemon=True).start()

    def _run(self) -> None:
        while self._wanted.wait():
            self._wanted.clear()
            try:
                time.sleep(self._send())
            except BrokerUnavailable as error:
                logger.info("%s waits for beat: %s", self._task_name, error)
                time.sleep(1)

    def _send(self) -> float:
        """Returns the gap before the next one. If no worker hears it, a tick waits for one in the task's queue."""
        if publisher.publish([Outgoing(self._route, b"", transient_key=self._task_name)]) == [None]:
            return max(SHORTEST_GAP_SECONDS, self._records * GAP_PER_RECORD_SECONDS)
        ticks.enqueue(self._task_name, self._route, EXPIRE_SECONDS)
        return GAP_UNHEARD_SECONDS


def listen(connection: Connection, routes: Mapping[str, QueueRoute], heard: Callable[[Message], None]) -> None:
    """Hear the nudges of these tasks, until the connection ends. `routes` has each task's route by its name."""
    queue = Queue(
        f"{min(route.queue for route in routes.values())}.nudges.{uuid.uuid4().hex[:12]}",
        [binding(Exchange(route.exchange, no_declare=True), task_name) for task_name, route in routes.items()],
        durable=False,
        exclusive=True,
        queue_arguments={"x-queue-type": "classic", "x-max-length": MOST_WAITING},
    )
    try:
        Consumer(connection.channel(), [queue], no_ack=True, on_message=heard).consume()
    except ChannelError as error:
        logger.warning("Nudges will take the slower way, through the queues of ticks: %s", error)
