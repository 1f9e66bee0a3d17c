"""The kinds of process that make up a running system, and the command line of each."""

import sys

WORKER_QUEUES = {
    "outbox": ("order.outbox.queue",),
    "orders": ("pay.result.queue", "order.delay.process.queue", "order.upkeep.queue"),
    "payments": ("order.pay.queue", "order.reverse.queue"),
}
# Two for orders, so that a slow periodic task does not hold up settlement.
WORKER_CONCURRENCY = {"outbox": 1, "orders": 2, "payments": 1}
ALL_ROLES = ("web", *WORKER_QUEUES, "beat")

SECKILL = (sys.executable, "-m", "seckill_project")
CELERY = (sys.executable, "-m", "celery", "--quiet", "-A", "seckill_project")


def web_command(port: int, workers: int) -> list[str]:
    return [*SECKILL, "serve", "--port", str(port), "--workers", str(workers)]


def worker_command(role: str, name: str) -> list[str]:
    queues = ",".join(WORKER_QUEUES[role])
    return [*CELERY, "worker", "-Q", queues, "-c", str(WORKER_CONCURRENCY[role]), "-n", f"{name}@%h"]


def beat_command() -> list[str]:
    return [*CELERY, "beat"]
