"""What each export holds. Headings and values are the API's where it has them."""

from datetime import timedelta

from common import databases
from common.protocol.records import DisputeStatus
from operations.exporting.columns import Column, Kind, by_number
from operations.exporting.export import Export, Table
from operations.exporting.warehouse import LINE_ITEMS, PICKING
from orders.line_items import has_item
from orders.models import EntryStatus, OrderStatus
from orders.models.order import NET_AMOUNT_SQL, REFUNDED_AMOUNT_SQL
from payments.ledger import BOOKED_AT, TAKINGS
from payments.models import PayStatus, TranType

_ORDER_STATUS = by_number("o.status", OrderStatus.choices)
_CURRENCY = Column("currency", "%(currency)s::text")  # No row stores it.
_USER = Column("userId", "user_id", Kind.TEXT)

ORDERS = Export(
    "orders",
    [Table(databases.ORDERS, "orders AS o", "o.order_sn", "o.created_at", timedelta(0))],
    [
        Column("orderSn", "o.order_sn::text"),
        Column("createdAt", "o.created_at", Kind.TIME),
        _USER,
        Column("goodsId", "o.goods_id::text", Kind.JSON),
        Column("quantity", "o.quantity", Kind.COUNT),
        Column("amount", "o.amount", Kind.MONEY),
        Column("status", _ORDER_STATUS),
        Column("failureReason", "o.failure_reason", Kind.TEXT),
        Column("reference", "o.reference", Kind.TEXT),
        Column("paymentRef", "o.payment_ref", Kind.TEXT),
        Column("paidAt", "o.paid_at", Kind.TIME),
        Column("finishedAt", "o.finished_at", Kind.TIME),
        _CURRENCY,
        Column("refundedAmount", REFUNDED_AMOUNT_SQL, Kind.MONEY),
        Column(
            "disputed",
            f"coalesce(o.dispute IN ('{DisputeStatus.OPEN}', '{DisputeStatus.LOST}'), false)::text",
            Kind.JSON,
        ),
        Column("shipping", "o.shipping", Kind.MONEY),
        Column("dispute", "o.dispute"),
        Column("netAmount", NET_AMOUNT_SQL, Kind.MONEY),
        Column("version", "o.version", Kind.COUNT),
        Column("country", "o.ship_to ->> 'country'", Kind.TEXT),  # For VAT. Alone, it identifies nobody.
    ],
    time="o.created_at",
    group=_ORDER_STATUS,
    groups={str(name): str(name) for name in OrderStatus.labels},
    # Money that has gone back, or that a dispute has taken, does not count as paid.
    summed=f"CASE o.status WHEN {OrderStatus.PAID} THEN {NET_AMOUNT_SQL} ELSE o.amount END",
    net=NET_AMOUNT_SQL,
    has_item=has_item("o", "%(goods_id)s"),
)

_TYPE = by_number("trantype", ((kind, kind.name.lower()) for kind in TranType))
_TAKEN = f"CASE status WHEN {PayStatus.SUCCEEDED} THEN {by_number('trantype', TAKINGS.items())} END"
_NET = f"amount * coalesce({_TAKEN}, 0)"

PAYMENTS = Export(
    "payments",
    [Table(databases.PAYMENTS, "pay", "pay.id")],  # Ids follow time only roughly, and no index does.
    [
        Column("paymentRef", "id::text"),
        Column("createdAt", BOOKED_AT, Kind.TIME),
        _USER,
        Column("type", _TYPE),
        Column("status", by_number("status", ((status, status.name.lower()) for status in PayStatus))),
        Column("amount", "amount", Kind.MONEY),
        Column("orderSn", "xid::text"),
        Column("attempt", "nullif(attempt, 0)", Kind.COUNT),
        Column("reason", "reason", Kind.TEXT),
        _CURRENCY,
        Column("providerRef", "provider_ref", Kind.TEXT),
        Column("netAmount", _NET, Kind.MONEY),
        Column("adjustment", "refund_number", Kind.COUNT),
        Column("recordedAt", "created_at", Kind.TIME),
        Column("madeBy", "made_by", Kind.TEXT),
        Column("note", "note", Kind.TEXT),
    ],
    time=BOOKED_AT,
    group=f"CASE status WHEN {PayStatus.SUCCEEDED} THEN {_TYPE} ELSE 'decline' END",
    groups={
        "charge": "charges",
        "refund": "refunds",
        "top_up": "top-ups",
        "decline": "declines (no money moved)",
        "void": "voids (no money moved)",
        "late_payment": "late payments (money in)",
        "failed_refund": "failed refunds (money back in)",
        "dispute": "disputes (money out)",
        "dispute_won": "disputes won (money back in)",
        "outside_refund": "refunds paid outside (money out)",
    },
    summed="amount",
    net=_NET,
)

_ENTRY_STATUS = by_number("status", EntryStatus.choices)

ENTRIES = Export(
    "entries",
    [Table(databases.ORDERS, "entries AS e", "e.entry_id", "e.created_at", timedelta(0))],
    [
        Column("entryId", "entry_id::text"),
        Column("createdAt", "created_at", Kind.TIME),
        _USER,
        Column("goodsId", "goods_id::text", Kind.JSON),
        Column("quantity", "quantity", Kind.COUNT),
        Column("status", _ENTRY_STATUS),
        Column("orderSn", "order_sn::text"),
        Column("reason", "reason", Kind.TEXT),
        Column("finishedAt", "finished_at", Kind.TIME),
        Column("price", "price", Kind.MONEY),
        Column("shipping", "shipping", Kind.MONEY),
        Column("reference", "reference", Kind.TEXT),
    ],
    time="e.created_at",
    group=_ENTRY_STATUS,
    groups={str(name): str(name) for name in EntryStatus.labels},
    summed="quantity",
    has_item="goods_id = %(goods_id)s",
)

EXPORTS = {export.name: export for export in (ORDERS, LINE_ITEMS, PICKING, PAYMENTS, ENTRIES)}
