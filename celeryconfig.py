"""Celery's configuration, for `celery -A seckill_project worker` and `beat`."""

from django.conf import settings

from common.messaging import broker
from common.protocol import topology

# Without a URL Celery would try a broker on localhost. The roles refuse to start instead; see `celery.py`.
broker_url = settings.BROKER_URLS or "memory://"
broker_use_ssl = settings.BROKER_TLS
broker_connection_timeout = broker.CONNECT_SECONDS
broker_connection_max_retries = None
broker_connection_retry_on_startup = True
broker_channel_error_retry = True
broker_heartbeat = 10
broker_transport_options = {
    "confirm_publish": True,
    "read_timeout": broker.ANSWER_SECONDS,
    "write_timeout": broker.ANSWER_SECONDS,
}

imports = ["orders.tasks", "payments.tasks", "operations.tasks"]
task_queues = topology.work_queues()
task_create_missing_queues = False  # Also refuses `-Q order.delay.queue`, which no worker may consume.
task_default_queue = topology.UPKEEP.queue
task_default_exchange = topology.UPKEEP.exchange
task_default_routing_key = topology.UPKEEP.key
task_routes = {"orders.tasks.scan_outbox": {"queue": topology.OUTBOX.queue}}
task_ignore_result = True
result_expires = None  # There are no results, so beat needs no task to clean them up.

# A delivery is acknowledged after its work is committed, and goes back to its queue if the child dies or hangs.
task_acks_late = True
task_reject_on_worker_lost = True
task_acks_on_timeout = False
task_time_limit = 60
worker_lost_wait = 2

worker_consumer = "common.messaging.consumer:Consumer"
# Deliveries that a worker holds become its next batch, so a sender of single records needs room for hundreds.
worker_prefetch_multiplier = 256
worker_enable_prefetch_count_reduction = False
worker_cancel_long_running_tasks_on_connection_loss = False
worker_disable_rate_limits = True
worker_hijack_root_logger = False
worker_proc_alive_timeout = 30
CELERY_DB_REUSE_MAX = 100_000  # Tasks per database connection. Celery otherwise reconnects for each.

beat_scheduler = "seckill_project.beat:Scheduler"
beat_max_loop_interval = 1
timezone = "UTC"
