"""Telling the log and the webhook once when a symptom starts, and once when it clears.

Nothing here waits for the standby, or its loss could not be told. A failover may therefore repeat a notice.
"""

import logging
from datetime import timedelta

from django.conf import settings
from django.db.models import QuerySet
from django.db.models.functions import Now

from common.databases import ORDERS, StandbyWait, transactional
from common.outbound.posting import Post, post_all
from common.postgres.leases import Lease
from operations.models import Notice
from operations.monitoring import history, webhook
from operations.monitoring.facts import Status
from operations.monitoring.status import gather

logger = logging.getLogger(__name__)

TIME_LIMIT_SECONDS = 45  # Enough for every server, the webhook and the heartbeat's URL to be silent at once.
HEARTBEAT_SECONDS = 55  # The tick after this makes the call, so there is one in every minute.
NOTICES_KEPT = timedelta(days=30)

# Each alert is the problem of the same name. This is what it says on clearing.
ALL_CLEAR = {
    "backlog": "messages are leaving on time",
    "overdue_replies": "no reply is overdue",
    "needs_attention": "no message needs attention",
    "orders_dead_letters": "the orders service has no open dead letters",
    "payments_dead_letters": "the payments service has no open dead letters",
    "events_undelivered": "events are reaching their webhook",
    "refund_failed": "no refund has failed",
    "draw_late": "no raffle waits for its draw",
    "audit_failed": "the audit balances",
    "orders_replication": "the orders database's commits no longer wait for a standby that is away",
    "payments_replication": "the payments database's commits no longer wait for a standby that is away",
    "orders_standby_missing": "no standby of the orders database is missing",
    "payments_standby_missing": "no standby of the payments database is missing",
}


def watch() -> None:
    """Looking and telling are one turn, or a slow worker could announce what a quicker one saw end."""
    with Lease(ORDERS, "alerts", TIME_LIMIT_SECONDS, StandbyWait.NEVER) as mine:
        if mine:
            status = gather()
            if status.orders:
                history.record(status.orders)
                _announce_changes(status)
                webhook.deliver_due()
                _send_heartbeat()


def forget_old_notices() -> None:
    old = Notice.objects.filter(at__lt=Now() - NOTICES_KEPT)
    old.exclude(id__in=_latest_notices().values("id")).delete()


def _send_heartbeat() -> None:
    """Tells an outside service that alerts can be raised. The lease is never released, which spaces the calls."""
    if settings.HEARTBEAT_URL and Lease(ORDERS, "heartbeat", HEARTBEAT_SECONDS, StandbyWait.NEVER).take():
        call = Post(0, b"", method="GET")
        [result] = post_all(settings.HEARTBEAT_URL, [call], parallel=1, seconds=webhook.CALL_SECONDS)
        if result.error:
            logger.warning("The call to SECKILL_HEARTBEAT_URL failed: %s", result.error)


def _announce_changes(status: Status) -> None:
    firing = {notice.name for notice in _latest_notices() if notice.firing}
    present = {problem.name: problem.text for problem in status.problems if problem.name in ALL_CLEAR}
    causes = "".join(f"; {problem.text}" for problem in status.problems if problem.name not in ALL_CLEAR)
    for name in sorted(present.keys() - firing):
        _announce(name, True, f"Alert {name} started: {present[name]}{causes}")
    for name in sorted(firing - present.keys() - _out_of_sight(status)):
        _announce(name, False, f"Alert {name} cleared: {ALL_CLEAR[name]}")


def _out_of_sight(status: Status) -> set[str]:
    """Alerts that must not clear merely because their subject cannot be seen."""
    hidden = {
        "payments_dead_letters": status.payments is None,
        "payments_replication": status.payments is None,
        "payments_standby_missing": status.payments is None,
        "refund_failed": "payments" in status.unreachable,
        "needs_attention": status.orders is None or status.orders.unanswered.capped,
    }
    return {name for name, is_hidden in hidden.items() if is_hidden}


def _announce(name: str, firing: bool, text: str) -> None:
    create = transactional(ORDERS, wait=StandbyWait.NEVER)(Notice.objects.create)
    create(name=name, firing=firing, text=text, deliver_at=Now() if settings.ALERT_WEBHOOK_URL else None)
    logger.log(logging.ERROR if firing else logging.WARNING, "%s", text)


def _latest_notices() -> QuerySet[Notice]:
    return Notice.objects.order_by("name", "-id").distinct("name")
