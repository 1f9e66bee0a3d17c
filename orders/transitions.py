"""The order's state machine. EDGES is all of it: no other code changes an order's status.

Each trigger is one guarded UPDATE, built from its edges. Messages, events and stock follow from the rows that it
matched, so a trigger that fits no edge changes nothing, and a repeat is harmless. Every match raises `version`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Any, NamedTuple

from django.conf import settings
from django.utils import timezone

from common import limits
from common.databases import ORDERS, as_json, query
from orders import addresses, events, line_items, stock
from orders.line_items import shortest_time_to_pay
from orders.models.order import FINAL, OrderStatus
from orders.outbox import kinds, shared_rows, writing
from orders.stock import Moved

PENDING, PAID, PAY_FAILED, CLOSED, REVERSING, REFUNDED, AWAITING_BUYER = OrderStatus


class Trigger(Enum):
    # Results from payments.
    CHARGED = auto()
    DECLINED = auto()
    CHECKOUT_OPENED = auto()
    VOIDED = auto()
    REFUNDED = auto()
    # From the TTL queue or the sweep.
    TIMER = auto()
    # From a buyer, a shop or an operator.
    PAY_AGAIN = auto()
    CANCEL = auto()
    REFUND = auto()
    RESTOCK = auto()
    # An adjustment was made, or `refunds` has changed the order's figures.
    ADJUSTED = auto()


class Edge(NamedTuple):
    sources: tuple[OrderStatus, ...]
    trigger: Trigger
    guard: str  # SQL over the order `o` and the trigger's row `r`. Of its edges, the first that fits is taken.
    to: OrderStatus | None  # None keeps the status. No two edges of one trigger end in the same status.
    stock: Callable[[Sequence[Moved]], None] | None
    message: kinds.OrderMessage | None
    sets: Mapping[str, str]  # Further columns, as SQL.


UNPAID = (PENDING, AWAITING_BUYER, PAY_FAILED)  # Can be cancelled.
ATTEMPTING = (PENDING, AWAITING_BUYER)
AT_CHECKOUT = (AWAITING_BUYER,)
VOIDABLE = (AWAITING_BUYER, REVERSING)
REFUNDABLE = (*UNPAID, PAID, REVERSING)  # Unasked too, and before the result of the charge has come.
ANY = tuple(OrderStatus)

ALWAYS = "true"
CURRENT_ATTEMPT = "o.attempt = coalesce(r.attempt, o.attempt)"
# By the database's clock and by this process's, so that neither closes an order early if it alone is fast. A slow
# clock here delays that by two minutes at most.
TIME_IS_UP = "o.close_at <= least(now(), greatest(%(own_clock)s, now() - interval '2 minutes'))"
CLOCKS_MAY_DIFFER_BY = timedelta(seconds=2)
LAST_CHANCE = f"{CURRENT_ATTEMPT} AND {TIME_IS_UP}"
NOT_YET_EXPIRED = f"{TIME_IS_UP} AND o.payment_url IS NOT NULL"
MAY_PAY_AGAIN = f"o.close_at > now() AND o.attempt < {limits.MAX_ATTEMPTS}"
# The guard of an edge that keeps the status must refuse a repeat, which would raise the version for nothing.
UNKNOWN_CHARGE = "o.paid_at IS NULL AND NOT o.charged_while_unpaid"
UNKNOWN_REF = "o.paid_at IS NULL AND r.ref IS NOT NULL AND r.ref IS DISTINCT FROM o.payment_ref"
UNITS_STAYED_SOLD = "o.paid_at IS NOT NULL AND NOT o.restock"


def _close_at(setting: str) -> dict[str, str]:
    """Set once, so that paying again never moves it."""
    return {"close_at": f"coalesce(o.close_at, now() + {shortest_time_to_pay(setting)} * interval '1 millisecond')"}


_REF = {"payment_ref": "coalesce(r.ref, o.payment_ref)"}
_REASON = {"failure_reason": "r.reason"}
_NO_REASON = {"failure_reason": "NULL"}
_PAID = _REF | _NO_REASON | {"paid_at": "now()", "ship_to": addresses.completed_by("r.ship_to")}
_CHARGED_LATE = _REF | {"charged_while_unpaid": "true"}
# After a saved card was declined, its holder must first hear of it, and then pay on a page.
_DECLINED = _REASON | _close_at("CASE WHEN o.card_id IS NULL THEN %(close_delay_ms)s ELSE %(pay_within_ms)s END")
_OPENED = _REF | {"payment_url": "r.url"} | _close_at("%(pay_within_ms)s")
_VOIDED = _NO_REASON | {"charged_while_unpaid": "false"}
_RESTOCK = {"restock": "r.restock"}
_NO_URL = {"payment_url": "NULL"}
_NEXT_ATTEMPT = _NO_REASON | {"attempt": "o.attempt + 1"}
_ADJUSTED = line_items.REPLACE | {
    "ship_to": "coalesce(r.ship_to, o.ship_to)",
    "metadata": "nullif(coalesce(r.metadata, o.metadata), '{}')",
}
# By the clock after the order's lock, which puts it after every adjustment that the order had while it was paid.
_WITHDRAWN = {"withdrawn_at": f"CASE o.status WHEN {PAID} THEN clock_timestamp() ELSE o.withdrawn_at END"}

T, SELL, RELEASE = Trigger, stock.sell, stock.release
# fmt: off
EDGES = [
    #    from           trigger            guard             to              stock    message             sets
    Edge(UNPAID,        T.CHARGED,         ALWAYS,           PAID,           SELL,    None,               _PAID),
    Edge((REVERSING,),  T.CHARGED,         UNKNOWN_CHARGE,   None,           None,    None,               _CHARGED_LATE),
    Edge((REFUNDED,),   T.CHARGED,         UNKNOWN_REF,      None,           None,    None,               _REF),
    # Its stock is gone, so the money goes back.
    Edge((CLOSED,),     T.CHARGED,         UNKNOWN_CHARGE,   None,           None,    kinds.REVERSE,      _CHARGED_LATE),
    Edge(ATTEMPTING,    T.DECLINED,        LAST_CHANCE,      CLOSED,         RELEASE, None,               _REASON),
    Edge(ATTEMPTING,    T.DECLINED,        CURRENT_ATTEMPT,  PAY_FAILED,     None,    kinds.DELAY,        _DECLINED),
    Edge((PENDING,),    T.CHECKOUT_OPENED, CURRENT_ATTEMPT,  AWAITING_BUYER, None,    kinds.DEADLINE,     _OPENED),
    Edge(VOIDABLE,      T.VOIDED,          ALWAYS,           CLOSED,         RELEASE, None,               _VOIDED),
    Edge(REFUNDABLE,    T.REFUNDED,        ALWAYS,           REFUNDED,       RELEASE, None,               _NO_REASON),
    Edge((PAY_FAILED,), T.TIMER,           TIME_IS_UP,       CLOSED,         RELEASE, None,               {}),
    # Only payments knows whether the buyer paid in the last second, so the timer asks it to decide.
    Edge(AT_CHECKOUT,   T.TIMER,           NOT_YET_EXPIRED,  None,           None,    kinds.EXPIRE,       _NO_URL),
    Edge((PAY_FAILED,), T.PAY_AGAIN,       MAY_PAY_AGAIN,    PENDING,        None,    kinds.PAY,          _NEXT_ATTEMPT),
    # A declined order has no charge in flight and closes at once. The others may have, so payments is asked.
    Edge((PAY_FAILED,), T.CANCEL,          ALWAYS,           CLOSED,         RELEASE, None,               {}),
    Edge(ATTEMPTING,    T.CANCEL,          ALWAYS,           REVERSING,      None,    kinds.REVERSE,      {}),
    # `refunds` has added the row for all that is left, and written its request.
    Edge((PAID,),       T.REFUND,          ALWAYS,           REVERSING,      None,    None,               _RESTOCK),
    # The money went back at the provider, before the shop could say what becomes of the units.
    Edge((REFUNDED,),   T.RESTOCK,         UNITS_STAYED_SOLD, None,          RELEASE, None,               _RESTOCK),
    # `adjusting` has checked the change under the order's lock, and moves the units itself.
    Edge(ANY,           T.ADJUSTED,        ALWAYS,           None,           None,    None,               _ADJUSTED),
]
# fmt: on

# What a trigger may bring. Each row of `apply` has `sn`, and those of the others that its edges use.
_ROW_FIELDS = {
    "int": ("attempt", "quantity"),
    "bigint": ("goods_id",),
    "text": ("reason", "ref", "url"),
    "bool": ("restock",),
    "jsonb": ("ship_to", "metadata", "line_items"),
}
_RETURNING_MOVED = f"""
    RETURNING o.order_sn::text, o.status, o.attempt, {stock.UNITS},
        o.paid_at IS NOT NULL, o.restock, o.close_at IS NOT NULL, {shared_rows.ROW_JUST_LEFT}
"""


def apply(
    trigger: Trigger,
    rows: Sequence[Mapping[str, object]],
    finish: Callable[[list[Moved]], None] = lambda moved: None,
    adjustments: Mapping[str, list[Any]] | None = None,
) -> set[str]:
    """Inside a transaction. Returns the numbers of the orders that an edge matched.

    `finish` is given the orders whose status changed, to finish their requests. It runs at its place in the
    lock order: after the orders, and before the items. `adjustments` go into their orders' events.
    """
    if not rows:
        return set()
    matched = query(
        ORDERS,
        _UPDATES[trigger],
        rows=as_json(rows),
        close_delay_ms=settings.CLOSE_DELAY_MS,
        pay_within_ms=settings.PAY_WITHIN_MS,
        own_clock=own_clock(),
    )
    by_status: dict[int, list[Moved]] = defaultdict(list)
    for order in map(Moved._make, matched):
        by_status[order.status].append(order)
    taken = [(edge, _that_took(edge, by_status)) for edge in EDGES if edge.trigger is trigger]
    changed = [order for edge, orders in taken if edge.to is not None for order in orders]
    updated = [order.order_sn for edge, orders in taken if edge.to is None for order in orders]
    finish(changed)
    for edge, orders in taken:
        if edge.message:
            writing.write(edge.message, [order.order_sn for order in orders])
    events.announce_orders(changed, updated, adjustments)
    for edge, orders in taken:
        if edge.stock:
            edge.stock(orders)
    return {row[0] for row in matched}


def own_clock() -> datetime:
    """The parameter of TIME_IS_UP."""
    return timezone.now() + CLOCKS_MAY_DIFFER_BY


def _that_took(edge: Edge, by_status: Mapping[int, list[Moved]]) -> list[Moved]:
    return [order for end in (edge.sources if edge.to is None else [edge.to]) for order in by_status.get(end, ())]


def _columns_set_by(edge: Edge) -> dict[str, str]:
    if edge.to is None:
        return dict(edge.sets)
    finished_at = "now()" if edge.to in FINAL else "NULL"
    withdrawn = _WITHDRAWN if PAID in edge.sources else {}
    return {"status": str(edge.to), "finished_at": finished_at, "payment_url": "NULL", **withdrawn, **edge.sets}


def _update_for(trigger: Trigger) -> str:
    edges = {
        f"(o.status IN ({', '.join(map(str, edge.sources))}) AND {edge.guard})": _columns_set_by(edge)
        for edge in EDGES
        if edge.trigger is trigger
    }
    columns = dict.fromkeys(column for sets in edges.values() for column in sets)
    assignments = ", ".join(f"{column} = {_new_value(column, edges)}" for column in columns)
    guard = " OR ".join(edges)
    used = set(re.findall(r"\br\.(\w+)", f"{assignments} {guard}"))
    fields = ["sn uuid", *(f"{name} {kind}" for kind, names in _ROW_FIELDS.items() for name in names if name in used)]
    return f"""
        UPDATE orders AS o SET version = o.version + 1, previous_status = o.status, {assignments}
        FROM jsonb_to_recordset(%(rows)s) AS r ({", ".join(fields)}) WHERE o.order_sn = r.sn AND ({guard})
        {_RETURNING_MOVED}
    """


def _new_value(column: str, edges: Mapping[str, Mapping[str, str]]) -> str:
    unchanged = f"o.{column}"
    branches = [(fits, sets.get(column, unchanged)) for fits, sets in edges.items()]
    while branches[-1][1] == unchanged:  # The ELSE does the same, and the statement is planned for every batch.
        branches.pop()
    return f"CASE {' '.join(f'WHEN {fits} THEN {value}' for fits, value in branches)} ELSE {unchanged} END"


_UPDATES = {trigger: _update_for(trigger) for trigger in Trigger}
