"""Reading the databases at a cost that does not grow with the number of orders, messages or payments."""

from collections import Counter
from datetime import datetime, timedelta
from typing import Any

from django_celery_beat.models import PeriodicTask

from common.databases import ORDERS, PAYMENTS, StandbyWait, as_json, query, transactional
from common.messaging.dead_letters import DeadLetterStatus
from common.messaging.outbox.models import FINISHED, UNANSWERED, UNSENT
from operations.models import AuditResult, Notice
from operations.monitoring import history, periodic, wording
from operations.monitoring.facts import Audit, Item, OrdersFacts, ServiceFacts, Settling, Waiting, Work
from orders.items import demand
from orders.line import draw
from orders.line_items import LINE_ITEMS, READS
from orders.models import Goods, MessageStatus, Order, OrderStatus
from orders.models.order import REFUND_IS_OWED, in_status
from orders.outbox.kinds import REFUND_AGAIN, REVERSE
from orders.outbox.notices import WAITS_ITS_TURN
from orders.outbox.reading import RECORDS_IN_ROW, WAITING_ORDER
from orders.webhooks import table as webhooks

COUNT_CAP = 50_000  # Rows that one count may read: five seconds of a large sale.
RECENT = 2000  # The newest orders or messages, which stand for the present.
SETTLING_SECONDS = 10  # Of payments, over which the time to settle is taken.
DRAW_WITHIN = timedelta(seconds=30)
ITEMS_SHOWN = 50
REASONS_SHOWN = 8  # Another payment service may give each decline its own wording.

TALLIES = f"""
    SELECT name, count, calls, seconds, greatest(0, extract(epoch FROM now() - last_at)) FROM tally
    WHERE NOT starts_with(name, '{demand.PREFIX}')
"""

OPEN_DEAD_LETTERS = f"""
    SELECT count(*) FROM (SELECT FROM dead_letter WHERE status = '{DeadLetterStatus.OPEN}' LIMIT {COUNT_CAP}) AS open
"""

# Each pair of statuses has a partial index on next_retry_time, which puts the longest wait first.
# An outside service may leave a reversal open while it says that the refund is pending or has failed, for days.
WAITING_BY_STATUS = f"""
    SELECT status, sum(records), extract(epoch FROM clock_timestamp() - min(created_time)), min(id), count(*),
        coalesce(sum(records) FILTER (WHERE failed), 0), min(id) FILTER (WHERE failed)
    FROM (
        SELECT id, status, created_time, {RECORDS_IN_ROW} AS records,
            status IN {UNSENT} AND last_error IS NOT NULL AND next_retry_time > updated_time AS failed
        FROM local_message AS m
        WHERE status IN {{statuses}} AND ({WAITS_ITS_TURN}) IS NOT TRUE AND CASE
            WHEN status IN {UNANSWERED} AND business_type IN ('{REVERSE}', '{REFUND_AGAIN}')
            THEN (SELECT refund_problem IS NULL FROM orders WHERE order_sn = m.business_key)
            END IS NOT FALSE
        ORDER BY next_retry_time LIMIT {COUNT_CAP}
    ) AS waiting GROUP BY status
"""

ORDER_ERROR_AND_TYPE = f"""
    SELECT {WAITING_ORDER}::text, last_error, business_type FROM local_message WHERE id = ANY (%(ids)s::bigint[])
"""

NEWEST_MESSAGES_BY_STATUS = f"""
    SELECT status, count(*) FROM (SELECT status FROM local_message ORDER BY id DESC LIMIT {RECENT}) AS newest
    GROUP BY status
"""

# In a rush the very newest orders are all pending, so the search reaches past them, but only so far.
_NEWEST_ANSWERED = f"""
    SELECT * FROM (
        SELECT status, attempt, failure_reason, created_at, close_at, paid_at, {READS}
        FROM orders ORDER BY order_sn DESC LIMIT {COUNT_CAP}
    ) AS newest WHERE status <> {OrderStatus.PENDING} LIMIT {RECENT}
"""

# A second attempt waited for its buyer, which says nothing about the system.
RECENT_OUTCOMES = f"""
    WITH answered AS MATERIALIZED ({_NEWEST_ANSWERED}),
        latest AS (SELECT max(paid_at) AS at FROM answered WHERE attempt = 1)
    SELECT
        (SELECT count(*) FROM answered),
        ARRAY(SELECT li.goods_id FROM answered AS o, {LINE_ITEMS}),
        ARRAY(
            SELECT failure_reason FROM answered
            WHERE failure_reason IS NOT NULL AND status IN ({OrderStatus.PAY_FAILED}, {OrderStatus.CLOSED})
        ),
        (
            SELECT percentile_disc(ARRAY[0.5, 0.95])
                WITHIN GROUP (ORDER BY extract(epoch FROM paid_at - created_at)::float8)
            FROM answered WHERE attempt = 1 AND paid_at > latest.at - interval '{SETTLING_SECONDS} seconds'
        ),
        greatest(0, extract(epoch FROM now() - latest.at)),
        EXISTS (SELECT FROM answered WHERE attempt = 1 AND paid_at = latest.at AND close_at IS NOT NULL)
    FROM latest
"""

# Units sold long ago count only among items that nobody is ordering.
BUSIEST_ITEMS = f"""
    SELECT * FROM goods
    ORDER BY frozen_stock + waiting + coalesce((%(recent_orders)s::jsonb ->> id::text)::int, 0) DESC,
        id::text IN (
            SELECT split_part(name, ':', 2) FROM tally
            WHERE starts_with(name, '{demand.PREFIX}') AND last_at > now() - interval '1 hour'
        ) DESC,
        sold DESC, id
    LIMIT {ITEMS_SHOWN}
"""


@transactional(PAYMENTS, wait=StandbyWait.NEVER)
def payments_facts() -> ServiceFacts:
    return _service_facts(PAYMENTS)


@transactional(ORDERS, wait=StandbyWait.NEVER)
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
    [(answers, items_ordered, reasons, percentiles, age, with_checkout)] = query(ORDERS, RECENT_OUTCOMES)
    settling = percentiles and Settling(
        median_seconds=percentiles[0], p95_seconds=percentiles[1], age_seconds=age, with_checkout=with_checkout
    )
    switched_off = PeriodicTask.objects.filter(enabled=False).exclude(task__startswith="celery.").order_by("id")
    undrawn = dict(draw.overdue(now - DRAW_WITHIN).order_by("id").values_list("id", "draw_round")[:ITEMS_SHOWN])
    undelivered = Notice.objects.filter(deliver_at__isnull=False).order_by("id")
    return OrdersFacts(
        **dict(service),
        at=now,
        accepted=accepted,
        settled=settled,
        accepted_per_second=accepted_per_second,
        settled_per_second=settled_per_second,
        settling=settling,
        recent_answers=answers,
        decline_reasons=dict(Counter(reasons).most_common(REASONS_SHOWN)),
        items=_busiest_items(items_ordered, now),
        item_count=Goods.objects.count(),
        unsent=unsent,
        unanswered=unanswered,
        messages={MessageStatus(status).name.lower(): count for status, count in messages.items()},
        audit=_audit(now),
        webhook_error=undelivered.values_list("last_error", flat=True).first(),
        webhooks=webhooks.backlog(),
        at_checkout=Order.objects.filter(in_status(OrderStatus.AWAITING_BUYER))[:COUNT_CAP].count(),
        failed_refunds=Order.objects.filter(REFUND_IS_OWED)[:COUNT_CAP].count(),
        undrawn=list(undrawn),
        without_beacon=[id for id, drand_round in undrawn.items() if drand_round],
        switched_off=dict(switched_off.values_list("task", "name")),
        schedules=periodic.read_schedules(),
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
    order_sn, error, kind = _message(oldest and oldest[3])
    _, failing_error, _ = _message(min((row[6] for row in rows if row[6]), default=None))
    waiting = Waiting(
        count=sum(counts.values()),
        capped=sum(row[4] for row in rows) == COUNT_CAP,
        oldest_seconds=oldest[2] if oldest else None,
        oldest_order_sn=order_sn,
        oldest_error=error,
        oldest_type=kind,
        failing=sum(row[5] for row in rows),
        failing_error=failing_error,
    )
    return waiting, counts


def _message(id: int | None) -> Any:
    found = query(ORDERS, ORDER_ERROR_AND_TYPE, ids=[id]) if id else []
    return found[0] if found else (None, None, None)


def _busiest_items(items_ordered: list[int], now: datetime) -> list[Item]:
    items = list(Goods.objects.raw(BUSIEST_ITEMS, {"recent_orders": as_json(Counter(map(str, items_ordered)))}))
    refusals = demand.refusals_by_item(item.id for item in items)
    return [
        Item(
            **{name: getattr(item, name) for name in Item.model_fields.keys() - {"state", "refusals"}},
            state=wording.sale_state(item, now),
            refusals={str(code): count for code, count in refusals.get(item.id, {}).items()},
        )
        for item in items
    ]


def _audit(now: datetime) -> Audit | None:
    if (result := AuditResult.objects.first()) is None:
        return None
    age = max(0.0, (now - result.at).total_seconds())
    return Audit(age_seconds=age, finding_count=result.finding_count, complete=result.complete)
