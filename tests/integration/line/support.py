"""Driving lines through their service functions, with the test in the place of the worker."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from django.db import connections
from django.utils import timezone

from common.databases import ORDERS, query
from common.refusals import Refusal
from common.web.batcher import Later
from orders.line import draw, leaving
from orders.line.documents import read_entries
from orders.line.entering import EntryRequest, enter
from orders.models import Goods, LocalMessage
from orders.models.entry import CancelledBy
from tests.integration import by_hand

TABLES = ["entries", "entry_key", "drawn_order", "orders"]

ROWS_READ = """
    SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE relname = ANY (%(tables)s))
        + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = ANY (%(tables)s))
"""


def in_hours(hours):
    return timezone.now() + timedelta(hours=hours)


def raffle(goods_id=1, **terms):
    by_hand.item(goods_id, **{"line": "raffle", "starts_at": in_hours(1), **terms})


def waitlist(goods_id=1, **terms):
    by_hand.item(goods_id, line="waitlist", **terms)


def let_the_start_pass():
    query(ORDERS, "UPDATE goods SET starts_at = clock_timestamp() WHERE starts_at > now()")


def buyers(count, prefix="u"):
    return [f"{prefix}{number}" for number in range(count)]


def entered(*user_ids, goods_id=1, **fields):
    """The ids of their new entries."""
    entries = enter([EntryRequest(goods_id, user_id, **fields) for user_id in user_ids])
    return [entry["entryId"] for entry in entries]


def field(name, entry_ids):
    entries = read_entries(entry_ids)
    return [entries[entry_id][name] for entry_id in entry_ids]


def item(goods_id=1):
    return Goods.objects.get(id=goods_id)


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def by_the_rule(entry_ids, seed, beacon=""):
    """As it is published, and with none of the product's code."""
    entries_hash = sha256("".join(f"{entry_id}\n" for entry_id in sorted(entry_ids)))
    return sorted(entry_ids, key=lambda entry_id: sha256(f"{seed}:{entries_hash}:{beacon}:{entry_id}"))


def in_drawn_order(entry_ids, goods_id=1):
    """`entry_ids` are all that were in the draw."""
    raffle = item(goods_id)
    return by_the_rule(entry_ids, raffle.draw_seed, raffle.draw_beacon or "")


def withdraw(entry_ids):
    """As their buyers."""
    return leaving.cancel_each([leaving.Departure(entry_id, cancelled_by=CancelledBy.BUYER) for entry_id in entry_ids])


def published(goods_id=1):
    return draw.drawn_entries(item(goods_id), None, 100_000).entry_ids


def events_written():
    rows = LocalMessage.objects.filter(business_type="event").order_by("id")
    return [row.content for row in rows if not row.content["type"].startswith("order.")]


def told(outcomes):
    return [o.code if isinstance(o, Refusal) else o.value if isinstance(o, Later) else o["status"] for o in outcomes]


def at_once(*steps):
    """Run each on a connection of its own. Returns their results."""
    start = threading.Barrier(len(steps))

    def run(step):
        start.wait()
        try:
            return step()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(steps)) as pool:
        return list(pool.map(run, steps))


def until_decided(decide, request):
    """Ask again after LATER, as the web process does."""
    while (outcome := decide([request])[0]) is Later.LATER:
        pass
    return outcome


def rows_read_by(step, *arguments):
    def so_far():
        query(ORDERS, "SELECT pg_stat_force_next_flush()")
        return query(ORDERS, ROWS_READ, tables=TABLES)[0][0]

    before = so_far()
    step(*arguments)
    return so_far() - before
