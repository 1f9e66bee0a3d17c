"""Lets a stock Celery worker read queues of plain JSON, which lack Celery's envelope."""

import functools
import logging
import time
from collections.abc import Callable
from typing import Any

from celery import Task, bootsteps, shared_task
from celery.worker import consumer, state
from kombu import Connection, Message

from common.messaging import broker, nudge, pool_results
from common.messaging.inbox import Inbox
from common.messaging.lanes import Lane, MergedDeliveries
from common.messaging.routes import QueueRoute
from common.messaging.ticks import Tick

logger = logging.getLogger(__name__)

PAUSE_SECONDS = 1.0  # After a passing fault, before the queue is consumed again.


class RecordTask(Task):
    """A task that is given the raw bodies waiting in the queue of its `route`."""

    route: QueueRoute
    acks_on_failure = False  # An error that nobody foresaw must not drop the batch.


def record_task(name: str, inbox: Inbox[Any]) -> Any:
    """Declare the task that gives an inbox the bodies waiting in its queue."""

    @shared_task(name=name, base=RecordTask, route=inbox.route)
    def receive(bodies: list[bytes]) -> None:
        inbox.receive(bodies)

    return receive


class Consumer(consumer.Consumer):
    _has_consumed = False

    class Blueprint(consumer.Consumer.Blueprint):
        # DelayedDelivery declares 28 queues for countdowns, which nothing here uses.
        default_steps = [step for step in consumer.Consumer.Blueprint.default_steps if "Delayed" not in step]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pool_results.install()
        # Workers share no revocations or elections, and mingling delays every reconnection.
        super().__init__(*args, **kwargs | {"without_mingle": True, "without_gossip": True})

    def start(self) -> None:
        """Once a worker has consumed, no error ends it. Celery survives only those that it knows as the broker's."""
        while True:
            try:
                super().start()
                return
            except Exception as error:
                if not self._has_consumed:
                    raise
                logger.exception("The consumer failed, and starts again")
                if self.connection:
                    self.on_connection_error_after_connected(error)
                self.on_close()
                self._cancel_connection_timer_entries()
                self.blueprint.restart(self)
                time.sleep(PAUSE_SECONDS)

    def ensure_connected(self, conn: Connection) -> Connection:
        """Retry for ever, at most a second apart: Celery's own pause grows to 30 s."""

        def report(error: Exception, interval: float) -> None:
            logger.warning("Cannot connect to %s, trying again: %s", conn.as_uri(), error)

        conn.ensure_connection(
            report, interval_start=0.5, interval_step=0.5, interval_max=1, callback=state.maybe_shutdown
        )
        broker.bound_waits(conn)
        return conn

    def create_task_handler(self, *args: Any, **kwargs: Any) -> Callable[[Message], None]:
        run_task = super().create_task_handler(*args, **kwargs)
        self._has_consumed = True
        source = self.task_consumer
        source.channel.auto_decode = False  # Keep the bytes as they came, whatever encoding a sender claims.

        def start(batch: MergedDeliveries) -> None:
            if self.blueprint.state == bootsteps.RUN:  # A worker that is stopping only finishes what it began.
                run_task(batch)

        new_lane = functools.partial(Lane, start=start, is_current=lambda: self._is_current(source))
        by_queue: dict[str, Lane] = {}
        by_task: dict[str, Lane] = {}
        nudged: dict[str, QueueRoute] = {}
        for name, task in self.app.tasks.items():
            if isinstance(task, RecordTask):
                pause = functools.partial(self._pause, source, task.route.queue)
                by_queue[task.route.queue] = new_lane(name, width=self.pool.num_processes, pause=pause)
            elif isinstance(task, Tick):
                by_task[name] = new_lane(name, width=self.pool.num_processes if task.parallel else 1)
                if task.route.queue in self.app.amqp.queues.consume_from:
                    nudged[name] = task.route

        def hear(message: Message) -> None:
            name = message.delivery_info["routing_key"]
            if name in nudged and source.consuming_from(nudged[name].queue):  # An operator may have cancelled that.
                by_task[name].add(message)

        if nudged:
            nudge.listen(self.connection, nudged, hear)

        def receive(message: Message) -> None:
            tag = message.delivery_info["consumer_tag"]
            queue = next((name for name, active in source._active_tags.items() if active == tag), None)
            if queue is None:  # It crossed the cancellation of its consumer.
                message.reject(requeue=True)
            elif lane := by_queue.get(queue) or by_task.get(str(message.headers.get("task"))):
                lane.add(message)
            elif message.errors:
                self.on_decode_error(message, message.errors[0][1])
            else:
                self._run_enveloped(run_task, message)

        # Celery would acknowledge and drop a body with a false compression header.
        source.on_decode_error = lambda message, error: receive(message)
        return receive

    def _run_enveloped(self, run_task: Callable[[Message], None], message: Message) -> None:
        """Celery dies of some malformed envelopes, and would again each time the message came back."""
        try:
            run_task(message)
        except (*self.connection_errors, *self.channel_errors):
            raise
        except Exception as error:
            logger.error("A malformed task message is dropped: %r", error)
            if not message.acknowledged:
                message.ack()

    def _is_current(self, source: Any) -> bool:
        return self.task_consumer is source and bool(source.channel.is_open)

    def _pause(self, source: Any, queue: str) -> None:
        def resume() -> None:
            if self._is_current(source):
                source.add_queue(self.app.amqp.queues[queue])
                source.consume()

        if source.consuming_from(queue):
            source.cancel_by_queue(queue)
            self.timer.call_after(PAUSE_SECONDS, self.call_soon, (resume,))
