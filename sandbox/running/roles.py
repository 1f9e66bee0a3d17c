"""The kinds of process that make up a running system, and the command line of each."""

import os
import sys

WORKER_QUEUES = {
    "outbox": ("order.outbox.queue",),
    "orders": ("pay.result.queue", "order.delay.process.queue", "order.upkeep.queue"),
    "payments": ("order.pay.queue", "order.reverse.queue"),
}
# Two for orders, so that a slow periodic task does not hold up settlement.
WORKER_CONCURRENCY = {"outbox": 1, "orders": 2, "payments": 1}
ALL_ROLES = ("web", *WORKER_QUEUES, "beat")
MOST_WEB_WORKERS = 4  # Unless asked for more. The connections of a fifth could exceed the embedded PostgreSQL's 200.

SECKILL = (sys.executable, "-m", "seckill_project")
CELERY = (sys.executable, "-m", "celery", "--quiet", "-A", "seckill_project")


def web_workers_for_this_machine() -> int:
    return min(len(os.sched_getaffinity(0)), MOST_WEB_WORKERS)


def web_command(port: int, workers: int) -> list[str]:
    return [*SECKILL, "serve", "--port", str(port), "--workers", str(workers)]


def worker_command(role: str, name: str) -> list[str]:
    queues = ",".join(WORKER_QUEUES[role])
    return [*CELERY, "worker", "-Q", queues, "-c", str(WORKER_CONCURRENCY[role]), "-n", f"{name}@%h"]


def beat_command() -> list[str]:
    return [*CELERY, "beat"]
