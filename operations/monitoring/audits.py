"""Running the audit now and then, and remembering its result for the dashboard, metrics and alerts."""

import logging

from django.db.models.functions import Now

from common.databases import ORDERS, is_configured
from common.postgres.deadline import answer_deadline
from common.postgres.leases import Lease
from operations.audit import audit
from operations.audit.report import Report
from operations.models import AuditResult
from operations.monitoring.database_facts import orders_facts

logger = logging.getLogger(__name__)

TIME_LIMIT_SECONDS = 1500  # Below the 30 minutes after which RabbitMQ drops a consumer that has not acknowledged.
FINDINGS_LOGGED = 20
RUSH_ORDERS_PER_SECOND = 100  # An audit reads every row, so it waits for a rush to pass,
LONGEST_WAIT_SECONDS = 6 * 3600  # but not for ever.


def audit_unless_busy() -> None:
    orders = orders_facts()
    in_a_rush = (orders.accepted_per_second or 0) >= RUSH_ORDERS_PER_SECOND
    if in_a_rush and orders.audit and orders.audit.age_seconds < LONGEST_WAIT_SECONDS:
        return
    with Lease(ORDERS, "audit", TIME_LIMIT_SECONDS) as mine:
        if mine:
            with answer_deadline(TIME_LIMIT_SECONDS):
                report = audit(FINDINGS_LOGGED)
            record(report)
            for finding in report.findings:
                logger.error("The audit found: %s", finding.detail)


def record(report: Report) -> None:
    """An audit that saw one database does not overrule the failure of one that saw both."""
    if not is_configured(ORDERS):
        return
    complete = not report.not_checked
    if not complete and AuditResult.objects.filter(complete=True, finding_count__gt=0).exists():
        return
    result = {"at": Now(), "finding_count": report.finding_count, "complete": complete}
    AuditResult.objects.update_or_create(id=1, defaults=result)
