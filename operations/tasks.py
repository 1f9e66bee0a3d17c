"""Periodic tasks that look at both services. Beat's rows hold their names, so those are pinned."""

from celery import shared_task

from common.messaging.ticks import Tick
from operations.monitoring import alerts, audits
from orders.outbox import retention


@shared_task(base=Tick, name="seckill_project.tasks.watch", slow=True, time_limit=alerts.TIME_LIMIT_SECONDS)
def watch() -> None:
    alerts.watch()


@shared_task(base=Tick, name="seckill_project.tasks.audit", slow=True, time_limit=audits.TIME_LIMIT_SECONDS)
def audit() -> None:
    audits.audit_unless_busy()


@shared_task(base=Tick, name="seckill_project.tasks.purge", slow=True)
def purge() -> None:
    retention.purge_finished_messages()
    alerts.forget_old_notices()
