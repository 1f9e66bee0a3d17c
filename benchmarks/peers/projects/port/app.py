from celery import Celery, signals
from celery.worker.consumer import Consumer
from django.conf import settings
from kombu import Exchange, Queue

QUEUES = [
    Queue(name, Exchange(name), name, queue_arguments={"x-queue-type": "quorum"})
    for name in ("port.outbox", "port.pay", "port.result")
]

app = Celery("port", broker=settings.BROKER_URL, include=["port.tasks"])
app.conf.update(
    broker_transport_options={"confirm_publish": True},
    task_queues=QUEUES,
    task_default_queue="port.outbox",
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    task_ignore_result=True,
    worker_prefetch_multiplier=32,
    worker_enable_remote_control=False,
    CELERY_DB_REUSE_MAX=1_000_000,
    beat_schedule={"scan": {"task": "port.tasks.scan", "schedule": 0.25, "options": {"expires": 1}}},
)
# The product declares none of these 28 queues either.
Consumer.Blueprint.default_steps.remove("celery.worker.consumer.delayed_delivery:DelayedDelivery")


@signals.worker_ready.connect
def announce(**_: object) -> None:
    print("port: ready", flush=True)
