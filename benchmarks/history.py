"""A shop's past, written straight into its tables: finished orders that the audit accepts.

Of a hundred orders 98 are paid, one was declined and closed, and one was refunded. They are one to five days
old, so the default retention leaves their messages alone.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg

FIRST_ITEM = 1_000_001
ITEMS = 10  # Sold one after another.
ORDERS_PER_USER = 4
PRICE, TOP_UP = "9.90", "100.00"
DAY_MS = 24 * 3600 * 1000

# Every column follows from the row's number, so the two databases agree without talking.
PAST = f"""
    SELECT n, (lpad(to_hex(ms), 12, '0') || '70008' || lpad(to_hex(n), 15, '0'))::uuid AS sn,
        timestamptz 'epoch' + ms * interval '1 millisecond' AS at, ms,
        'old' || lpad((n / {ORDERS_PER_USER})::text, 9, '0') AS user_id,
        {FIRST_ITEM} + n * {ITEMS} / %(orders)s AS goods_id,
        n %% 100 = 7 AS closed, n %% 100 = 13 AS refunded, %(last_entry)s + 3 * n + 2 AS charge_id
    FROM generate_series(0::bigint, %(orders)s - 1) AS n,
        LATERAL (SELECT %(start_ms)s + n * {4 * DAY_MS} / %(orders)s AS ms) AS moment
    OFFSET 0
"""
_ENDED = "at + CASE WHEN closed OR refunded THEN interval '1 minute' ELSE interval '80 milliseconds' END"


def _write_refunds(own_columns: str, values: str) -> str:
    return f"""INSERT INTO refund (order_sn, key, source, amount, status, created_at, {own_columns})
        SELECT sn, 'rest-0', 'shop', {PRICE}, 'succeeded', {_ENDED}, {values} FROM ({PAST}) AS past WHERE refunded"""


WRITE_ORDERS = f"""
    INSERT INTO orders (order_sn, user_id, goods_id, quantity, item_name_id, price, amount, status, version,
        idempotency_key, failure_reason, payment_ref, created_at, close_at, paid_at, finished_at, refunded_amount)
    SELECT sn, user_id, goods_id, 1, goods_id, {PRICE}, {PRICE},
        CASE WHEN closed THEN 3 WHEN refunded THEN 5 ELSE 1 END,
        CASE WHEN closed THEN 3 WHEN refunded THEN 4 ELSE 2 END, 'cart-' || n,
        CASE WHEN closed THEN 'insufficient_balance' END, CASE WHEN NOT closed THEN charge_id::text END,
        at, CASE WHEN closed THEN {_ENDED} END, CASE WHEN NOT closed THEN at + interval '80 milliseconds' END, {_ENDED},
        CASE WHEN refunded THEN {PRICE} END
    FROM ({PAST}) AS past;

    {_write_refunds("reported, stray", "true, false")};

    WITH stocked AS (
        INSERT INTO goods (id, name, price, stock, frozen_stock, sold, paused)
        SELECT goods_id, 'Old item ' || goods_id, {PRICE}, count(*) FILTER (WHERE status = 3), 0,
            count(paid_at), false
        FROM orders WHERE goods_id BETWEEN {FIRST_ITEM} AND {FIRST_ITEM + ITEMS - 1} GROUP BY goods_id
        RETURNING id, name, stock + sold AS units
    ), named AS (INSERT INTO item_name SELECT id, name FROM stocked)
    INSERT INTO stock_movement (goods_id, quantity, created_at)
    SELECT id, units, to_timestamp(%(start_ms)s / 1000) FROM stocked
"""

WRITE_MESSAGES = f"""
    INSERT INTO local_message (message_id, business_key, business_type, content, status, last_error,
        created_time, sent_time, updated_time, next_retry_time)
    SELECT sn || ':' || kind || ':1', sn, kind,
        CASE kind
            WHEN 'pay' THEN jsonb_build_object(
                'orderSn', sn, 'userId', user_id, 'amount', '{PRICE}', 'timestamp', ms, 'attempt', 1)
            WHEN 'reverse' THEN jsonb_build_object('orderSn', sn, 'userId', user_id, 'amount', '{PRICE}')
            ELSE jsonb_build_object('orderSn', sn, 'type', '0') END,
        CASE WHEN closed AND kind = 'pay' THEN 3 ELSE 2 END,
        CASE WHEN closed AND kind = 'pay' THEN 'insufficient_balance' END,
        at + after, at + after + interval '20 milliseconds', at + after + interval '80 milliseconds',
        at + after + interval '30 seconds'
    FROM ({PAST}) AS past, LATERAL (
        VALUES ('pay', interval '0', true), ('delay', '80 milliseconds', closed), ('reverse', '59.92 seconds', refunded)
    ) AS message (kind, after, written)
    WHERE written
"""

# Three ids are set aside for each order: a top-up before it, its charge, and a refund.
WRITE_LEDGER = f"""
    INSERT INTO pay (id, xid, attempt, user_id, amount, trantype, status, reason, created_at)
    SELECT charge_id + step, CASE WHEN step >= 0 THEN sn END, (step = 0)::int, user_id,
        CASE WHEN step < 0 THEN {TOP_UP} ELSE {PRICE} END, trantype, (closed AND step = 0)::int,
        CASE WHEN closed AND step = 0 THEN 'insufficient_balance' END, at + after
    FROM ({PAST}) AS past, LATERAL (
        VALUES (-1, 4, interval '-1 second', n %% {ORDERS_PER_USER} = 0), (0, 1, '50 milliseconds', true),
            (1, 2, '59.97 seconds', refunded)
    ) AS entry (step, trantype, after, written)
    WHERE written;

    {_write_refunds("key_number", "1")};

    SELECT setval(pg_get_serial_sequence('pay', 'id'), %(last_entry)s + 3 * %(orders)s::bigint)
"""

WRITE_USERS = f"""
    INSERT INTO users (id, name, balance)
    SELECT user_id, 'old buyer ' || min(n), {TOP_UP} - {PRICE} * count(*) FILTER (WHERE NOT (closed OR refunded))
    FROM (SELECT n, user_id COLLATE "C", closed, refunded FROM ({PAST}) AS past) AS bought
    GROUP BY user_id ORDER BY user_id
"""

# So that a dead letter's page can be timed. A discarded one raises no alert.
WRITE_DEAD_LETTER = """
    INSERT INTO dead_letter (queue, digest, body, cause, status)
    VALUES ('{queue}', encode(sha256('old'), 'hex'), 'old', 'not UTF-8 JSON', 'discarded')
"""


def fill(env: dict[str, str], orders: int) -> None:
    """Add that many orders to a migrated namespace, once, while nothing else writes to it."""
    if orders < 1:
        return
    orders_url, payments_url = env["SECKILL_ORDERS_DATABASE_URL"], env["SECKILL_PAYMENTS_DATABASE_URL"]
    with psycopg.connect(payments_url) as db:
        [[last_entry]] = db.execute("SELECT coalesce(max(id), 0) FROM pay")
    params = {"orders": orders, "last_entry": last_entry, "start_ms": int(time.time() * 1000) - 5 * DAY_MS}

    def write(url: str, statements: str, tables: str) -> None:
        with psycopg.connect(url, autocommit=True, cursor_factory=psycopg.ClientCursor) as db:
            db.execute(statements, params)
            db.execute(f"VACUUM (ANALYZE, FREEZE) {tables}")

    with ThreadPoolExecutor(4) as pool:
        for job in [
            pool.submit(write, orders_url, WRITE_MESSAGES, "local_message"),
            pool.submit(write, payments_url, WRITE_LEDGER, "pay"),
            pool.submit(write, orders_url, WRITE_ORDERS, "orders, goods, stock_movement"),
            pool.submit(write, payments_url, WRITE_USERS, "users"),
            pool.submit(write, orders_url, WRITE_DEAD_LETTER.format(queue="pay.result.queue"), "dead_letter"),
            pool.submit(write, payments_url, WRITE_DEAD_LETTER.format(queue="order.pay.queue"), "dead_letter"),
        ]:
            job.result()
