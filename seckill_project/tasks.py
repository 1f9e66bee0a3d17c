"""Periodic tasks that look at both services."""

from celery import shared_task

from common.messaging.ticks import Tick
from orders import retention
from seckill_project.monitoring import alerts, audits


@shared_task(base=Tick, time_limit=alerts.TIME_LIMIT_SECONDS)
def watch() -> None:
    alerts.watch()


@shared_task(base=Tick, time_limit=audits.TIME_LIMIT_SECONDS)
def audit() -> None:
    audits.audit_unless_busy()


@shared_task(base=Tick)
def purge() -> None:
    retention.purge_finished_messages()
    alerts.forget_old_notices()
