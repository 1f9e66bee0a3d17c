"""Both peers publish persistent messages to one quorum queue, and wait for each confirm."""

from functools import cache
from typing import Any

from django.conf import settings
from django_celery_outbox import OutboxCelery
from kombu import Exchange, Producer, Queue

QUEUE = Queue("peer.pay", Exchange("peer.pay"), "peer.pay", queue_arguments={"x-queue-type": "quorum"})

app = OutboxCelery("relays", broker=settings.BROKER_URL)
app.conf.update(
    broker_transport_options={"confirm_publish": True},
    broker_pool_limit=32,
    # The relay always declares 28 delay queues. Classic ones cost the broker least.
    broker_native_delayed_delivery_queue_type="classic",
    task_queues=[QUEUE],
    task_default_queue=QUEUE.name,
    task_ignore_result=True,
)


def publish(record: dict[str, Any]) -> None:
    """What django-jaiminho calls for each event."""
    _producer().publish(record, delivery_mode=2)


@cache
def _producer() -> Producer:
    return Producer(app.connection_for_write(), QUEUE.exchange, QUEUE.routing_key)
