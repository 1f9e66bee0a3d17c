"""The order's state machine. EDGES is all of it: no other code changes an order.

Each event is one guarded UPDATE, built from its edges. Messages, events and stock follow from the rows that it
matched, so an event that fits no edge changes nothing, and a repeat is harmless.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from django.conf import settings

from common import limits
from common.databases import ORDERS, as_json, query
from orders import events, stock
from orders.models.order import FINAL, OrderStatus
from orders.outbox import kinds, writing
from orders.stock import Moved

PENDING, PAID, PAY_FAILED, CLOSED, REVERSING, REFUNDED, AWAITING_BUYER = OrderStatus


class Event(Enum):
    # Results from payments.
    CHARGED = auto()
    DECLINED = auto()
    CHECKOUT_OPENED = auto()
    VOIDED = auto()
    REFUNDED = auto()
    REPORTED = auto()
    # From the TTL queue or the sweep.
    TIMER = auto()
    # From a buyer, a shop or an operator.
    PAY_AGAIN = auto()
    CANCEL = auto()
    REFUND = auto()
    RETRY_REFUND = auto()


class Edge(NamedTuple):
    sources: tuple[OrderStatus, ...]
    event: Event
    guard: str  # SQL over the order `o` and the event `r`. Of an event's edges, the first that fits is taken.
    to: OrderStatus | None  # None keeps the status. No two edges of one event end in the same status.
    stock: Callable[[Sequence[Moved]], None] | None
    message: kinds.OrderMessage | None
    sets: Mapping[str, str]  # Further columns, as SQL.


UNPAID = (PENDING, AWAITING_BUYER, PAY_FAILED)  # Can be cancelled.
ATTEMPTING = (PENDING, AWAITING_BUYER)
VOIDABLE = (AWAITING_BUYER, REVERSING)
REFUNDABLE = (*UNPAID, PAID, REVERSING)  # Unasked too, and before the result of the charge has come.
REVERSED = (REVERSING, REFUNDED, CLOSED)
ANY = tuple(OrderStatus)

ALWAYS = "true"
CURRENT_ATTEMPT = "o.attempt = coalesce(r.attempt, o.attempt)"
TIME_IS_UP = "o.close_at <= now()"
LAST_CHANCE = f"{CURRENT_ATTEMPT} AND {TIME_IS_UP}"
NOT_YET_EXPIRED = f"{TIME_IS_UP} AND o.payment_url IS NOT NULL"
MAY_PAY_AGAIN = f"o.close_at > now() AND o.attempt < {limits.MAX_ATTEMPTS}"
NEVER_PAID = "o.paid_at IS NULL"
ANSWERS_A_REVERSAL = "r.attempt IS NULL"
NEWER_REPORT = "r.revision > o.report_revision"
# A closed order's reason is that of its decline, unless payments has reported on a late payment.
REFUND_FAILED = f"""o.failure_reason IS NOT NULL AND (o.status <> {CLOSED} OR o.report_revision > 0)
    AND o.refund_retries < {limits.MAX_ATTEMPTS}"""

_REF = {"payment_ref": "coalesce(r.ref, o.payment_ref)"}
_FIRST_REF = {"payment_ref": "coalesce(o.payment_ref, r.ref)"}
_REASON = {"failure_reason": "r.reason"}
_NO_REASON = {"failure_reason": "NULL"}
# Once payments reports on an order, only its reports say how the refund stands: a result may be older.
_REVERSED = {"failure_reason": "CASE WHEN o.report_revision > 0 THEN o.failure_reason END"}
_PAID = _REF | _NO_REASON | {"paid_at": "now()"}
_DECLINED = _REASON | {"close_at": "coalesce(o.close_at, now() + %(close_delay_ms)s * interval '1 millisecond')"}
_AT_CHECKOUT = _REF | {
    "payment_url": "r.url",
    "close_at": "coalesce(o.close_at, now() + %(pay_within_ms)s * interval '1 millisecond')",
}
_LATE_REFUND = _FIRST_REF | {"refunded_amount": "coalesce(o.refunded_amount, o.amount)"}
_REPORT = _FIRST_REF | _REASON | {"report_revision": "r.revision", "refunded_amount": "r.refunded"}
_REPORT |= {"dispute": "CASE WHEN r.disputed THEN 'open' WHEN o.dispute IS NOT NULL THEN 'won' END"}
_ALL_OF_IT = "CASE WHEN o.dispute <> 'won' OR o.failure_reason IS NOT NULL THEN o.refunded_amount END"
_REFUNDED = _FIRST_REF | _REVERSED | {"refunded_amount": _ALL_OF_IT}
_RESTOCK = _NO_REASON | {"restock": "r.restock"}
_NO_URL = {"payment_url": "NULL"}
_NEXT_ATTEMPT = _NO_REASON | {"attempt": "o.attempt + 1"}
_RETRIED = _NO_REASON | {"refund_retries": "o.refund_retries + 1"}

E, SELL, RELEASE = Event, stock.sell, stock.release
# fmt: off
EDGES = [
    #    from                   event              guard               to              stock    message             sets
    Edge(UNPAID,                E.CHARGED,         ALWAYS,             PAID,           SELL,    None,               _PAID),
    Edge((REVERSING, REFUNDED), E.CHARGED,         NEVER_PAID,         None,           None,    None,               _REF),
    # Its stock is gone, so the money goes back.
    Edge((CLOSED,),             E.CHARGED,         NEVER_PAID,         None,           None,    kinds.REVERSE,      _REF),
    Edge(ATTEMPTING,            E.DECLINED,        LAST_CHANCE,        CLOSED,         RELEASE, None,               _REASON),
    Edge(ATTEMPTING,            E.DECLINED,        CURRENT_ATTEMPT,    PAY_FAILED,     None,    kinds.DELAY,        _DECLINED),
    Edge((REVERSING,),          E.DECLINED,        ANSWERS_A_REVERSAL, None,           None,    None,               _REASON),
    Edge((PENDING,),            E.CHECKOUT_OPENED, CURRENT_ATTEMPT,    AWAITING_BUYER, None,    kinds.DEADLINE,     _AT_CHECKOUT),
    Edge(VOIDABLE,              E.VOIDED,          ALWAYS,             CLOSED,         RELEASE, None,               _REVERSED),
    Edge(REFUNDABLE,            E.REFUNDED,        ALWAYS,             REFUNDED,       RELEASE, None,               _REFUNDED),
    Edge((CLOSED,),             E.REFUNDED,        ALWAYS,             None,           None,    None,               _LATE_REFUND),
    Edge(ANY,                   E.REPORTED,        NEWER_REPORT,       None,           None,    None,               _REPORT),
    Edge((PAY_FAILED,),         E.TIMER,           TIME_IS_UP,         CLOSED,         RELEASE, None,               {}),
    # Only payments knows whether the buyer paid in the last second, so the timer asks it to decide.
    Edge((AWAITING_BUYER,),     E.TIMER,           NOT_YET_EXPIRED,    None,           None,    kinds.EXPIRE,       _NO_URL),
    Edge((PAY_FAILED,),         E.PAY_AGAIN,       MAY_PAY_AGAIN,      PENDING,        None,    kinds.PAY,          _NEXT_ATTEMPT),
    # A declined order has no charge in flight and closes at once. The others may have, so payments is asked.
    Edge((PAY_FAILED,),         E.CANCEL,          ALWAYS,             CLOSED,         RELEASE, None,               {}),
    Edge(ATTEMPTING,            E.CANCEL,          ALWAYS,             REVERSING,      None,    kinds.REVERSE,      {}),
    Edge((PAID,),               E.REFUND,          ALWAYS,             REVERSING,      None,    kinds.REVERSE,      _RESTOCK),
    Edge(REVERSED,              E.RETRY_REFUND,    REFUND_FAILED,      None,           None,    kinds.REFUND_AGAIN, _RETRIED),
]
# fmt: on

# What an event may bring. Each row of `apply` has `sn`, and those of the others that its event uses.
_EVENT_ROWS = """jsonb_to_recordset(%(rows)s) AS r (
    sn uuid, attempt int, reason text, ref text, url text, restock bool, revision int, refunded numeric, disputed bool
)"""
_RETURNING_MOVED = """
    RETURNING o.order_sn::text, o.goods_id, o.quantity, o.attempt, o.status, o.paid_at IS NOT NULL, o.restock,
        o.close_at IS NOT NULL, CASE WHEN o.version = 2 THEN o.shared_message_id END
"""


def apply(
    event: Event, rows: Sequence[Mapping[str, object]], finish: Callable[[list[Moved]], None] = lambda moved: None
) -> set[str]:
    """Inside a transaction. Returns the numbers of the orders that an edge matched.

    `finish` is given the orders whose status changed, to finish their requests. It runs at its place in the
    lock order: after the orders, and before the items.
    """
    matched = update(
        _UPDATES[event],
        rows=as_json(rows),
        close_delay_ms=settings.CLOSE_DELAY_MS,
        pay_within_ms=settings.PAY_WITHIN_MS,
    )
    taken = [(edge, _that_took(edge, matched)) for edge in EDGES if edge.event is event]
    changed = [order for edge, orders in taken if edge.to is not None for order in orders]
    finish(changed)
    for edge, orders in taken:
        if edge.message:
            writing.write(edge.message, [order.order_sn for order in orders])
    events.announce_orders(changed)
    for edge, orders in taken:
        if edge.stock:
            edge.stock(orders)
    return {order.order_sn for order in matched}


def update(sql: str, /, **params: object) -> list[Moved]:
    """Run a guarded update of `orders AS o`."""
    return list(map(Moved._make, query(ORDERS, f"{sql} {_RETURNING_MOVED}", **params)))


def _that_took(edge: Edge, matched: list[Moved]) -> list[Moved]:
    ends = edge.sources if edge.to is None else (edge.to,)
    return [order for order in matched if order.status in ends]


def _columns_set_by(edge: Edge) -> dict[str, str]:
    if edge.to is None:
        return dict(edge.sets)
    finished_at = "now()" if edge.to in FINAL else "NULL"
    return {
        "status": str(edge.to),
        "version": "o.version + 1",
        "finished_at": finished_at,
        "payment_url": "NULL",
        **edge.sets,
    }


def _update_for(event: Event) -> str:
    edges = {
        f"(o.status IN ({', '.join(map(str, edge.sources))}) AND {edge.guard})": _columns_set_by(edge)
        for edge in EDGES
        if edge.event is event
    }
    assignments = [
        f"{column} = CASE {' '.join(f'WHEN {fits} THEN {sets.get(column, unchanged)}' for fits, sets in edges.items())}"
        f" ELSE {unchanged} END"
        for column in dict.fromkeys(column for sets in edges.values() for column in sets)
        for unchanged in [f"o.{column}"]
    ]
    return f"""
        UPDATE orders AS o SET {", ".join(assignments)}
        FROM {_EVENT_ROWS} WHERE o.order_sn = r.sn AND ({" OR ".join(edges)})
    """


_UPDATES = {event: _update_for(event) for event in Event}
