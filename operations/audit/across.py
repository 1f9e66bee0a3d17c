"""Each order against its ledger rows, although no snapshot spans the two databases.

A page of orders is read, and then the ledger for the same range of order numbers. A pair that disagrees is
read again as order, ledger, order. If the order did not change meanwhile, the ledger was read while it was in
that state, and the disagreement is real. Card money also moves unasked, so an order is passed over while payments
is still refunding it, or has a report for it on the way.
"""

from collections.abc import Iterator

from common.batches import grouped
from common.databases import ORDERS, PAYMENTS, query
from operations.audit.order_money import LedgerRow, OrderRow, disagreement
from operations.audit.report import Finding
from orders.models.order import NET_AMOUNT_SQL, REFUNDED_AMOUNT_SQL
from orders.numbers import AFTER_ALL, BEFORE_ALL
from payments.cards.facts import CHECKOUTS_UNDER_WAY
from payments.models import PayStatus, TranType

PAGE = 10_000

_ORDERS = f"""
    SELECT order_sn::text, status, version, user_id, amount, {REFUNDED_AMOUNT_SQL}, {NET_AMOUNT_SQL}, dispute,
        coalesce(refund_pending, 0), (
        SELECT json_object_agg(key, json_build_array((
            SELECT number FROM adjustment WHERE order_sn = a.order_sn AND number = a.number
        ), amount::text, source, status)) FROM refund AS a WHERE a.order_sn = o.order_sn AND a.number IS NOT NULL
    )
    FROM orders AS o
"""
_LEDGER = f"""
    SELECT xid::text, trantype, user_id, amount, provider_ref IS NOT NULL, refund_number, (
        SELECT json_object_agg(key, json_build_array(amount::text, source, status)) FROM refund
        WHERE order_sn = pay.xid AND pay.trantype = {TranType.CHARGE}
    )
    FROM pay WHERE status = {PayStatus.SUCCEEDED}
"""
NEXT_ORDERS = f"{_ORDERS} WHERE order_sn > %(after)s ORDER BY o.order_sn LIMIT %(page)s"
END_OF_LEDGER_PAGE = "SELECT xid::text FROM pay WHERE xid > %(after)s ORDER BY pay.xid OFFSET %(page)s LIMIT 1"
LEDGER_IN_RANGE = f"{_LEDGER} AND xid > %(after)s AND xid <= %(last)s"
THESE_ORDERS = f"{_ORDERS} WHERE order_sn = ANY (%(order_sns)s::uuid[])"
THEIR_LEDGER = f"{_LEDGER} AND xid = ANY (%(order_sns)s::uuid[])"


def charge_findings() -> Iterator[Finding]:
    after = BEFORE_ALL
    while after != AFTER_ALL:
        orders = _orders(NEXT_ORDERS, after=after, page=PAGE)
        # The page ends where either side's does, so that neither can outgrow it.
        ends = [max(orders)] if len(orders) == PAGE else [AFTER_ALL]
        last = min(ends + [xid for (xid,) in query(PAYMENTS, END_OF_LEDGER_PAGE, after=after, page=2 * PAGE)])
        ledger = _ledger(LEDGER_IN_RANGE, after=after, last=last)
        in_page = {order_sn for order_sn in orders if order_sn <= last} | ledger.keys()
        yield from _confirmed(sorted(sn for sn in in_page if disagreement(sn, orders.get(sn), ledger[sn])))
        after = last


def _confirmed(suspects: list[str]) -> Iterator[Finding]:
    if not suspects:
        return
    before = _orders(THESE_ORDERS, order_sns=suspects)
    under_way = query(PAYMENTS, CHECKOUTS_UNDER_WAY, order_sns=suspects)
    ledger = _ledger(THEIR_LEDGER, order_sns=suspects)
    under_way += query(PAYMENTS, CHECKOUTS_UNDER_WAY, order_sns=suspects)
    after = _orders(THESE_ORDERS, order_sns=suspects)
    for order_sn in sorted(set(suspects) - {order_sn for (order_sn,) in under_way}):
        order = before.get(order_sn)
        if order == after.get(order_sn) and (finding := disagreement(order_sn, order, ledger[order_sn])):
            yield finding


def _orders(sql: str, **params: object) -> dict[str, OrderRow]:
    return {row[0]: OrderRow(*row[1:]) for row in query(ORDERS, sql, **params)}


def _ledger(sql: str, **params: object) -> dict[str, list[LedgerRow]]:
    return grouped((row[0], LedgerRow(*row[1:])) for row in query(PAYMENTS, sql, **params))
