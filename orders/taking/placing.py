"""Writing the orders that intake accepts, with their pay requests, and freezing their stock."""

import functools
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import orjson
from django.conf import settings

from common.databases import ORDERS, Columns, as_array, as_json, query, query_each
from common.messaging.outbox.models import message_id
from orders import line_items
from orders.documents import READ_ORDERS
from orders.numbers import new_order_sns
from orders.outbox import kinds, outbox, shared_rows, writing
from orders.taking.pricing import Quote
from orders.taking.requests import OrderRequest

# A quote travels once, and each of its orders gives its position.
_OWN = {
    "user_id": "text",
    "idempotency_key": "text",
    "reference": "text",
    "ship_to": "jsonb",
    "metadata": "jsonb",
    "card_id": "uuid",
}
_OF_ORDERS = Columns(quote="int", order_sn="uuid", **_OWN)
_OF_QUOTES = Columns(**line_items.COLUMNS, shipping="numeric", amount="numeric")

ADD_TRACEPARENTS = """
    UPDATE local_message AS m SET content = content || jsonb_build_object('traceparent', r.traceparent)
    FROM jsonb_to_recordset(%(rows)s) AS r (id text, traceparent text) WHERE m.message_id = r.id
"""


class NewOrder(NamedTuple):
    request: OrderRequest
    quote: Quote  # All orders of a batch that ask for the same share one.
    document: Any  # An OrderDocument once the order is written, and until then an empty dict.


def write(accepted: Sequence[NewOrder], now: datetime) -> None:
    """Number and store orders, and fill their documents. The caller holds their items' locks."""
    # A shared row has no room for an order's `traceparent`, so each traced order gets a row of its own.
    if traced := [new for new in accepted if new.request.traceparent]:
        _write(traced, now, share=False)
        rows = [{"id": message_id(o["orderSn"], kinds.PAY, 1), "traceparent": r.traceparent} for r, _, o in traced]
        query(ORDERS, ADD_TRACEPARENTS, rows=as_json(rows))
        accepted = [new for new in accepted if not new.request.traceparent]
    if accepted:
        _write(accepted, now, share=len(accepted) > 1 and settings.RECORDS_PER_MESSAGE > 1)


def _write(accepted: Sequence[NewOrder], now: datetime, *, share: bool) -> None:
    """Orders that share a quote differ only in what their requests gave, so one is read back for all of them."""
    # Sorted by key, two batches that share keys on different items cannot deadlock on the unique index.
    accepted = sorted(accepted, key=lambda new: (new.request.user_id, new.request.idempotency_key or ""))
    order_sns = new_order_sns(now, len(accepted))
    positions: dict[int, int] = {}  # By the identity of each quote. SQL counts from 1.
    of_orders = [positions.setdefault(id(quote), len(positions) + 1) for _, quote, _ in accepted]
    quotes = list({id(quote): quote for _, quote, _ in accepted}.values())
    samples = dict(zip(of_orders, order_sns, strict=True))
    has_carts = any(len(quote.line_items) > 1 for quote in quotes)
    *_, read_back = query_each(
        ORDERS,
        [line_items.WRITE_NAMES, _statement(share=share, has_carts=has_carts), READ_ORDERS],
        **_OF_ORDERS.of(map(_row, of_orders, order_sns, accepted)),
        **_OF_QUOTES.of(map(_columns_of, quotes)),
        **kinds.parameters(),
        names=line_items.names_of(quote.line_items for quote in quotes),
        now=now,
        first=min(order_sns),
        last=max(order_sns),
        count=len(order_sns),
        order_sns=as_array(samples.values()),
        except_statuses=as_array(()),
    )
    documents = {sample["orderSn"]: sample for sample in (orjson.loads(text) for (text,) in read_back)}
    for order_sn, position, (request, _, order) in zip(order_sns, of_orders, accepted, strict=True):
        order.update(documents[samples[position]])
        order["orderSn"], order["userId"], order["reference"] = order_sn, request.user_id, request.reference
        order["shipTo"], order["metadata"] = request.ship_to or None, request.metadata or {}
    outbox.nudge_after_commit(len(order_sns))


def _columns_of(quote: Quote) -> tuple[object, ...]:
    return *line_items.to_columns(quote.line_items), quote.shipping, quote.amount


def _row(quote: int, order_sn: str, new: NewOrder) -> tuple[object, ...]:
    request = new.request
    ship_to = as_json(request.ship_to) if request.ship_to else None
    metadata = as_json(request.metadata) if request.metadata else None
    return (
        quote,
        order_sn,
        request.user_id,
        request.idempotency_key,
        request.reference,
        ship_to,
        metadata,
        request.card_id,
    )


@functools.cache
def _statement(*, share: bool, has_carts: bool) -> str:
    of_its_quote = ", ".join(f"(%({name})s::{kind}[])[quote]" for name, kind in _OF_QUOTES.types.items())
    insert = f"""
        INSERT INTO orders (order_sn, {", ".join(_OWN)}, {_OF_QUOTES.names}, created_at, shared_message_id)
        SELECT order_sn, {", ".join(_OWN)}, {of_its_quote},
            %(now)s, {"(SELECT id FROM shared)" if share else "NULL"}
        FROM {_OF_ORDERS.unnest} AS new ({_OF_ORDERS.names})
    """
    if share:
        returning = "*" if has_carts else "goods_id, quantity"
        writes = f"shared AS ({shared_rows.INSERT}), placed AS ({insert} RETURNING {returning})"
    else:
        writes = f"placed AS ({insert} RETURNING *), messages AS ({writing.insert_for_each(kinds.PAY, 'placed')})"
    units = f"placed AS o, {line_items.LINE_ITEMS}" if has_carts else "placed AS li"
    # The stock moves by what was inserted, so the two cannot disagree.
    return f"""
        WITH {writes}
        UPDATE goods SET stock = stock - taken.units, frozen_stock = frozen_stock + taken.units
        FROM (SELECT li.goods_id, sum(li.quantity) AS units FROM {units} GROUP BY li.goods_id) AS taken
        WHERE id = taken.goods_id
    """
