from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import transaction
from django.utils import timezone

from common.databases import ORDERS, query
from operations.models import Sample
from operations.monitoring import database_facts, history, metrics, report
from operations.monitoring.status import gather
from orders.items import catalog
from orders.models import Goods, LocalMessage, tallies
from orders.models.webhook import Webhook
from orders.outbox import retention
from orders.taking import intake
from tests.integration import by_hand
from tests.integration.by_hand import order_for

ROWS_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
    WHERE oid IN ('orders'::regclass, 'local_message'::regclass)
        OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid IN ('orders'::regclass, 'local_message'::regclass))
"""

# Order n is paid n hundredths of a second after it was placed, but every tenth is declined.
ANSWERED_ORDERS = """
    WITH placed AS (
        INSERT INTO orders (
            order_sn, user_id, goods_id, quantity, amount, status, failure_reason, created_at, paid_at, finished_at
        )
        SELECT lpad(to_hex(n), 32, '0')::uuid, n, 1, 1, 10, CASE WHEN paid THEN 1 ELSE 3 END,
            CASE WHEN NOT paid THEN 'insufficient_balance' END, now() - n * interval '10 milliseconds',
            CASE WHEN paid THEN now() END, now()
        FROM generate_series(1, %(count)s) AS n, LATERAL (SELECT mod(n, 10) > 0 AS paid) AS outcome
        RETURNING order_sn
    )
    INSERT INTO local_message (message_id, business_key, business_type, content, status)
    SELECT order_sn || ':pay:1', order_sn, 'pay', '{}', 2 FROM placed
"""


def test_the_facts_match_the_tables(place):
    query(ORDERS, ANSWERED_ORDERS, count=100)
    first, *_ = place(3)
    LocalMessage.objects.filter(business_key=first).update(status=1)
    status = gather()
    orders = status.orders
    assert (status.healthy, status.not_configured) == (True, ["broker"])
    assert (orders.settling.median_seconds, orders.settling.p95_seconds) == (0.49, 0.95)
    assert (orders.recent_answers, orders.decline_reasons) == (100, {"insufficient_balance": 10})
    assert (orders.unsent.count, orders.unanswered.count, orders.unanswered.oldest_order_sn) == (2, 1, first)
    assert orders.messages == {
        "pending": 2,
        "sending": 0,
        "sent": 1,
        "needs_attention": 0,
        "succeeded": 100,
        "failed": 0,
    }
    assert [(item.stock, item.frozen_stock) for item in orders.items] == [(999_997, 3)]


def test_rates_come_from_an_earlier_sample(place):
    before = gather().orders
    assert before.accepted_per_second is None
    history.record(before.model_copy(update={"at": before.at - timedelta(seconds=10)}))
    place(50)
    tallies.flush()
    after = gather().orders
    history.record(after)
    history.record(after)
    assert after.accepted_per_second == pytest.approx(50 / (10 + (after.at - before.at).total_seconds()))
    assert [point.accepted for point in history.points(after.at)] == [None, after.accepted_per_second]

    history.record(after.model_copy(update={"at": after.at + 2 * history.KEPT}))
    assert Sample.objects.count() == 1


def test_neither_the_facts_nor_an_idle_purge_read_the_big_tables_whole(place, databases):
    databases.sql("orders", "VACUUM ANALYZE orders, local_message")  # Statistics from before the sale.
    query(ORDERS, ANSWERED_ORDERS, count=20_000)
    with transaction.atomic(using=ORDERS):
        [(before,)] = query(ORDERS, ROWS_READ)
        database_facts.orders_facts()
        retention.purge_finished_messages()
        [(after,)] = query(ORDERS, ROWS_READ)
    assert database_facts.RECENT < after - before < 7000


def test_refusals_and_the_first_sell_out_reach_the_status_and_the_metrics(place):
    catalog.save_item(2, {"name": "Rare", "price": Decimal(10)}, 1)
    intake.place_orders([order_for(2, "ann")] * 4)
    tallies.flush()
    status = gather()
    sold_out_at = Goods.objects.get(id=2).sold_out_at
    assert f"first sold out {sold_out_at:%F %T} UTC; refused: 3 sold_out" in "".join(report.lines(status))
    exposed = metrics.exposition(status).decode()
    assert 'seckill_item_refusals_total{code="sold_out",item="2"} 3.0' in exposed
    assert 'seckill_item_sold_out_timestamp_seconds{item="2"}' in exposed
    assert not [name for name in status.orders.work if name.startswith("refused")]


def test_a_late_draw_and_a_late_webhook_are_problems(place):
    start = timezone.now() + timedelta(hours=1)
    catalog.save_item(2, {"name": "Shoe", "price": Decimal(10), "line": "raffle", "starts_at": start}, 1)
    webhook = Webhook.objects.create(event_id="e", content={}, failures=1, last_error="HTTP 500")
    assert gather().problems == []
    Goods.objects.filter(id=2).update(starts_at=start - timedelta(hours=2))
    Webhook.objects.update(queued_at=webhook.queued_at - timedelta(minutes=5))
    assert [problem.text for problem in gather().problems] == [
        "a raffle has started but is not drawn (item 2)",
        "1 event waits for the webhook, the oldest for 5 min (HTTP 500)",
    ]


def test_each_item_of_a_cart_counts_as_busy_and_the_cart_as_one_order(databases):
    for goods_id in (1, 2, 3):
        by_hand.item(goods_id)
    Goods.objects.filter(id=1).update(sold=1000)  # In an earlier sale.
    by_hand.fund("ann", "100.00")
    by_hand.place_cart("ann", {2: 1, 3: 1})
    by_hand.run_until_quiet()
    orders = database_facts.orders_facts()
    assert ([item.id for item in orders.items], orders.recent_answers) == ([2, 3, 1], 1)
