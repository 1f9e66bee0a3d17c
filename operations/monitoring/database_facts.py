"""Reading the databases at a cost that does not grow with the number of orders, messages or payments."""

from collections import Counter
from datetime import datetime
from typing import Any

from common.databases import ORDERS, PAYMENTS, query, transactional
from common.messaging.dead_letters import DeadLetterStatus
from common.messaging.outbox.models import FINISHED, UNANSWERED, UNSENT
from operations.models import AuditResult, Notice
from operations.monitoring import history
from operations.monitoring.facts import Audit, Item, OrdersFacts, ServiceFacts, Settling, Waiting, Work
from orders.models import Goods, MessageStatus, OrderStatus

COUNT_CAP = 50_000  # Rows that one count may read: five seconds of a large sale.
RECENT = 2000  # The newest orders or messages, which stand for the present.
SETTLING_SECONDS = 10  # Of payments, over which the time to settle is taken.
ITEMS_SHOWN = 50
REASONS_SHOWN = 8  # Another payment service may give each decline its own wording.

TALLIES = "SELECT name, count, calls, seconds, greatest(0, extract(epoch FROM now() - last_at)) FROM tally"

OPEN_DEAD_LETTERS = f"""
    SELECT count(*) FROM (SELECT FROM dead_letter WHERE status = '{DeadLetterStatus.OPEN}' LIMIT {COUNT_CAP}) AS open
"""

# Each pair of statuses has a partial index on next_retry_time, which puts the longest wait first.
WAITING_BY_STATUS = f"""
    SELECT status, sum(open_records), extract(epoch FROM clock_timestamp() - min(created_time)), min(id), count(*)
    FROM (
        SELECT id, status, created_time, open_records FROM local_message WHERE status IN {{statuses}}
        ORDER BY next_retry_time LIMIT {COUNT_CAP}
    ) AS waiting GROUP BY status
"""

ORDER_AND_ERROR = "SELECT business_key::text, last_error FROM local_message WHERE id = %(id)s"

NEWEST_MESSAGES_BY_STATUS = f"""
    SELECT status, count(*) FROM (SELECT status FROM local_message ORDER BY id DESC LIMIT {RECENT}) AS newest
    GROUP BY status
"""

# In a rush the very newest orders are all pending, so the search reaches past them, but only so far.
_NEWEST_ANSWERED = f"""
    SELECT * FROM (
        SELECT status, attempt, failure_reason, created_at, paid_at FROM orders
        ORDER BY order_sn DESC LIMIT {COUNT_CAP}
    ) AS newest WHERE status <> {OrderStatus.PENDING} LIMIT {RECENT}
"""

# A second attempt waited for its buyer, which says nothing about the system.
RECENT_OUTCOMES = f"""
    WITH answered AS MATERIALIZED ({_NEWEST_ANSWERED}),
        latest AS (SELECT max(paid_at) AS at FROM answered WHERE attempt = 1)
    SELECT
        (SELECT count(*) FROM answered),
        ARRAY(SELECT failure_reason FROM answered WHERE failure_reason IS NOT NULL),
        (
            SELECT percentile_disc(ARRAY[0.5, 0.95])
                WITHIN GROUP (ORDER BY extract(epoch FROM paid_at - created_at)::float8)
            FROM answered WHERE attempt = 1 AND paid_at > latest.at - interval '{SETTLING_SECONDS} seconds'
        ),
        greatest(0, extract(epoch FROM now() - latest.at))
    FROM latest
"""


@transactional(PAYMENTS)
def payments_facts() -> ServiceFacts:
    return _service_facts(PAYMENTS)


@transactional(ORDERS)
def orders_facts() -> OrdersFacts:
    [(now,)] = query(ORDERS, "SELECT now()")
    service = _service_facts(ORDERS)
    accepted = service.of("orders.placed").count
    settled = service.of("orders.paid").count + service.of("orders.pay_failed").count
    accepted_per_second, settled_per_second = history.rates_at(now, accepted, settled)
    unsent, unsent_counts = _waiting(UNSENT)
    unanswered, unanswered_counts = _waiting(UNANSWERED)
    newest = dict(query(ORDERS, NEWEST_MESSAGES_BY_STATUS))
    messages = unsent_counts | unanswered_counts | {status: newest.get(status, 0) for status in FINISHED}
    [(answers, reasons, percentiles, age)] = query(ORDERS, RECENT_OUTCOMES)
    undelivered = Notice.objects.filter(deliver_at__isnull=False).order_by("id")
    return OrdersFacts(
        at=now,
        work=service.work,
        dead_letters=service.dead_letters,
        accepted=accepted,
        settled=settled,
        accepted_per_second=accepted_per_second,
        settled_per_second=settled_per_second,
        settling=percentiles and Settling(median_seconds=percentiles[0], p95_seconds=percentiles[1], age_seconds=age),
        recent_answers=answers,
        decline_reasons=dict(Counter(reasons).most_common(REASONS_SHOWN)),
        items=_busiest_items(),
        item_count=Goods.objects.count(),
        unsent=unsent,
        unanswered=unanswered,
        messages={MessageStatus(status).name.lower(): count for status, count in messages.items()},
        audit=_audit(now),
        webhook_error=undelivered.values_list("last_error", flat=True).first(),
    )


def _service_facts(alias: str) -> ServiceFacts:
    work = {
        name: Work(count=count, batches=batches, seconds=seconds, idle_seconds=idle)
        for name, count, batches, seconds, idle in sorted(query(alias, TALLIES))
    }
    return ServiceFacts(work=work, dead_letters=query(alias, OPEN_DEAD_LETTERS)[0][0])


def _waiting(statuses: tuple[int, ...]) -> tuple[Waiting, dict[int, int]]:
    rows = query(ORDERS, WAITING_BY_STATUS.format(statuses=statuses))
    counts = dict.fromkeys(statuses, 0) | {status: count for status, count, *_ in rows}
    oldest: Any = max(rows, key=lambda row: row[2], default=None)
    found = query(ORDERS, ORDER_AND_ERROR, id=oldest[3]) if oldest else []
    order_sn, error = found[0] if found else (None, None)
    total = sum(counts.values())
    waiting = Waiting(
        count=total,
        capped=sum(row[4] for row in rows) == COUNT_CAP,
        oldest_seconds=oldest[2] if oldest else None,
        oldest_order_sn=order_sn,
        oldest_error=error,
    )
    return waiting, counts


def _busiest_items() -> list[Item]:
    busiest = Goods.objects.order_by("-frozen_stock", "-sold", "id").values(*Item.model_fields)[:ITEMS_SHOWN]
    return sorted((Item(**row) for row in busiest), key=lambda item: item.id)


def _audit(now: datetime) -> Audit | None:
    if (result := AuditResult.objects.first()) is None:
        return None
    age = max(0.0, (now - result.at).total_seconds())
    return Audit(age_seconds=age, finding_count=result.finding_count, complete=result.complete)
