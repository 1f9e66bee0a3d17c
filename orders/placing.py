"""Pricing the orders that intake accepts, writing them with their pay requests, and freezing their stock."""

import functools
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from django.conf import settings

from common import limits
from common.databases import ORDERS, Columns, as_json, query
from common.messaging.outbox.models import message_id
from common.refusals import Code, Refusal
from orders.documents import OrderDocument, time_text
from orders.line_items import LINE_ITEMS, LineItem, to_stored
from orders.numbers import new_order_sns
from orders.outbox import kinds, outbox, shared_rows, writing
from orders.requests import Extras, OrderRequest, Wanted
from orders.sale_rules import Offer

_COLUMNS = Columns(
    order_sn="uuid",
    user_id="text",
    idempotency_key="text",
    reference="text",
    ship_to="jsonb",
    metadata="jsonb",
    # From here on, `Quote.columns`.
    goods_id="bigint",
    quantity="int",
    sku="text",
    stored_line_items="jsonb",
    shipping="numeric",
    amount="numeric",
)

ADD_TRACEPARENTS = """
    UPDATE local_message AS m SET content = content || jsonb_build_object('traceparent', r.traceparent)
    FROM jsonb_to_recordset(%(rows)s) AS r (id text, traceparent text) WHERE m.message_id = r.id
"""


class Quote(NamedTuple):
    """What some line items cost at one moment. All orders of a batch that ask for the same share one."""

    now: datetime
    document: OrderDocument  # With nothing of the buyer's yet.
    columns: tuple[object, ...]


NewOrder = tuple[OrderRequest, Quote, OrderDocument]


class Quotes:
    def __init__(self, offers: Mapping[int, Offer]) -> None:
        self._offers = offers
        self._quotes: dict[object, Quote] = {}

    def for_one_item(self, goods_id: int, quantity: int) -> Quote | Refusal:
        return self._quotes.get((goods_id, quantity)) or self._make((goods_id, quantity), ((goods_id, quantity),))

    def for_request(self, request: OrderRequest) -> Quote | Refusal:
        if (extras := request.extras) is None:
            return self.for_one_item(request.goods_id, request.quantity)
        key = request.line_items, extras.shipping, extras.price
        return self._quotes.get(key) or self._make(key, *key)

    def _make(
        self, key: object, wanted: Wanted, shipping: Decimal | None = None, price: Decimal | None = None
    ) -> Quote | Refusal:
        offers = [self._offers[goods_id] for goods_id, _ in wanted]
        line_items = [
            LineItem(offer.id, offer.sku, quantity, price or offer.price, ordered=quantity)
            for offer, (_, quantity) in zip(offers, wanted, strict=True)
        ]
        if shipping is None:
            shipping = max((offer.shipping for offer in offers if offer.shipping is not None), default=None)
        amount = sum((item.price * item.quantity for item in line_items), shipping or Decimal(0))
        if amount > limits.MAX_ORDER_AMOUNT:
            return Refusal(Code.INVALID_REQUEST, f"lineItems: an order may cost {limits.MAX_ORDER_AMOUNT} at most")
        document = pending_document(line_items, shipping, amount, offers[0].now)
        sku, stored = (line_items[0].sku, None) if len(line_items) == 1 else (None, as_json(to_stored(line_items)))
        columns = document["goodsId"], document["quantity"], sku, stored, document["shipping"], document["amount"]
        self._quotes[key] = quote = Quote(offers[0].now, document, columns)
        return quote


def pending_document(
    line_items: Sequence[LineItem], shipping: Decimal | None, amount: Decimal, now: datetime
) -> OrderDocument:
    only = line_items[0] if len(line_items) == 1 else None
    return {
        "orderSn": "",
        "userId": "",
        "goodsId": only.goods_id if only else None,
        "quantity": only.quantity if only else None,
        "amount": f"{amount:.2f}",
        "status": "pending",
        "failureReason": None,
        "reference": None,
        "paymentRef": None,
        "createdAt": time_text(now),
        "closeAt": None,
        "paidAt": None,
        "finishedAt": None,
        "paymentUrl": None,
        "refundedAmount": "0.00",
        "disputed": False,
        "currency": settings.CURRENCY,
        "lineItems": [
            {"goodsId": i.goods_id, "sku": i.sku, "quantity": i.quantity, "price": f"{i.price:.2f}", "returned": 0}
            for i in line_items
        ],
        "shipping": None if shipping is None else f"{shipping:.2f}",
        "shipTo": None,
        "metadata": {},
        "version": 1,
        "dispute": None,
        "netAmount": "0.00",
    }


def new_document(request: OrderRequest, quote: Quote) -> OrderDocument:
    """It gets its number when it is written."""
    order: Any = quote.document.copy()
    order["userId"], order["reference"] = request.user_id, request.reference
    if extras := request.extras:
        order["shipTo"], order["metadata"] = extras.ship_to or None, extras.metadata or {}
    return order  # type: ignore[no-any-return]


def write(accepted: Sequence[NewOrder]) -> None:
    """Number and store orders. The caller holds their items' locks."""
    # A shared row has no room for an order's `traceparent`, so each traced order gets a row of its own.
    if traced := [new for new in accepted if new[0].traceparent]:
        _write(traced, share=False)
        rows = [{"id": message_id(o["orderSn"], kinds.PAY, 1), "traceparent": r.traceparent} for r, _, o in traced]
        query(ORDERS, ADD_TRACEPARENTS, rows=as_json(rows))
        accepted = [new for new in accepted if not new[0].traceparent]
    if accepted:
        _write(accepted, share=len(accepted) > 1 and settings.RECORDS_PER_MESSAGE > 1)


def _write(accepted: Sequence[NewOrder], *, share: bool) -> None:
    now = accepted[0][1].now
    # Sorted by key, two batches that share keys on different items cannot deadlock on the unique index.
    accepted = sorted(accepted, key=lambda new: (new[0].user_id, new[0].idempotency_key or ""))
    order_sns = new_order_sns(now, len(accepted))
    rows = []
    for ((_, user_id, _, reference, key, _, _, extras), quote, order), order_sn in zip(
        accepted, order_sns, strict=True
    ):
        order["orderSn"] = order_sn
        ship_to, metadata = _json_of(extras) if extras else (None, None)
        rows.append((order_sn, user_id, key, reference, ship_to, metadata, *quote.columns))
    query(
        ORDERS,
        _statement(share=share, has_carts=any(order["goodsId"] is None for _, _, order in accepted)),
        **_COLUMNS.of(rows),
        **kinds.parameters(),
        now=now,
        first=min(order_sns),
        last=max(order_sns),
        count=len(rows),
    )
    outbox.nudge_after_commit(len(rows))


def _json_of(extras: Extras) -> tuple[str | None, str | None]:
    return as_json(extras.ship_to) if extras.ship_to else None, as_json(extras.metadata) if extras.metadata else None


@functools.cache
def _statement(*, share: bool, has_carts: bool) -> str:
    insert = f"""
        INSERT INTO orders ({_COLUMNS.names}, created_at, shared_message_id)
        SELECT *, %(now)s, {"(SELECT id FROM shared)" if share else "NULL"} FROM {_COLUMNS.unnest}
    """
    if share:
        returning = "*" if has_carts else "goods_id, quantity"
        writes = f"shared AS ({shared_rows.INSERT}), placed AS ({insert} RETURNING {returning})"
    else:
        writes = f"placed AS ({insert} RETURNING *), messages AS ({writing.insert_for_each(kinds.PAY, 'placed')})"
    line_items = f"placed AS o, {LINE_ITEMS}" if has_carts else "placed AS li"
    # The stock moves by what was inserted, so the two cannot disagree.
    return f"""
        WITH {writes}
        UPDATE goods SET stock = stock - taken.units, frozen_stock = frozen_stock + taken.units
        FROM (SELECT li.goods_id, sum(li.quantity) AS units FROM {line_items} GROUP BY li.goods_id) AS taken
        WHERE id = taken.goods_id
    """
