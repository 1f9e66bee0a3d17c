"""Each order against its ledger entries, although no snapshot spans the two databases.

A page of orders is read, and then the ledger for the same range of order numbers. A pair that disagrees is
read again as order, ledger, order. If the order did not change meanwhile, the ledger was read while it was in
that state, and the disagreement is real. Card money also moves unasked, so an order is passed over while payments
is still refunding it, or has a report for it on the way.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from common.databases import ORDERS, PAYMENTS, query
from operations.audit.report import Finding
from operations.erasing.pseudonyms import is_pseudonym
from orders.documents import STATUS_NAMES
from orders.models import OrderStatus
from payments.cards import money
from payments.ledger import TAKINGS
from payments.models import PayStatus, TranType

PAGE = 10_000
BEFORE_ALL, AFTER_ALL = "00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"


class OrderRow(NamedTuple):
    order_sn: str
    status: int
    version: int
    user_id: str
    amount: Decimal
    refunded: Decimal  # As payments last reported.


class EntryRow(NamedTuple):
    order_sn: str
    trantype: int
    user_id: str
    amount: Decimal
    by_card: bool


_ORDERS = "SELECT order_sn::text, status, version, user_id, amount, coalesce(refunded_amount, 0) FROM orders AS o"
_ENTRIES = f"""
    SELECT xid::text, trantype, user_id, amount, provider_ref IS NOT NULL FROM pay WHERE status = {PayStatus.SUCCEEDED}
"""
NEXT_ORDERS = f"{_ORDERS} WHERE order_sn > %(after)s ORDER BY o.order_sn LIMIT %(page)s"
END_OF_LEDGER_PAGE = "SELECT xid::text FROM pay WHERE xid > %(after)s ORDER BY pay.xid OFFSET %(page)s LIMIT 1"
ENTRIES_IN_RANGE = f"{_ENTRIES} AND xid > %(after)s AND xid <= %(last)s"
THESE_ORDERS = f"{_ORDERS} WHERE order_sn = ANY (%(order_sns)s::uuid[])"
THEIR_ENTRIES = f"{_ENTRIES} AND xid = ANY (%(order_sns)s::uuid[])"
CHECKOUTS_UNDER_WAY = f"""
    SELECT order_sn::text FROM checkout WHERE order_sn = ANY (%(order_sns)s::uuid[]) AND (
        call IS NOT NULL OR (revision > received AND NOT orphaned) OR starts_with(refund_problem, '{money.PENDING}')
    )
"""


def charge_findings() -> Iterator[Finding]:
    after = BEFORE_ALL
    while after != AFTER_ALL:
        orders = _orders(NEXT_ORDERS, after=after, page=PAGE)
        # The page ends where either side's does, so that neither can outgrow it.
        ends = [max(orders)] if len(orders) == PAGE else [AFTER_ALL]
        last = min(ends + [xid for (xid,) in query(PAYMENTS, END_OF_LEDGER_PAGE, after=after, page=2 * PAGE)])
        entries = _entries(ENTRIES_IN_RANGE, after=after, last=last)
        in_page = {order_sn for order_sn in orders if order_sn <= last} | entries.keys()
        yield from _confirmed(sorted(sn for sn in in_page if _disagreement(sn, orders.get(sn), entries[sn])))
        after = last


def _confirmed(suspects: list[str]) -> Iterator[Finding]:
    if not suspects:
        return
    before = _orders(THESE_ORDERS, order_sns=suspects)
    under_way = query(PAYMENTS, CHECKOUTS_UNDER_WAY, order_sns=suspects)
    entries = _entries(THEIR_ENTRIES, order_sns=suspects)
    under_way += query(PAYMENTS, CHECKOUTS_UNDER_WAY, order_sns=suspects)
    after = _orders(THESE_ORDERS, order_sns=suspects)
    for order_sn in sorted(set(suspects) - {order_sn for (order_sn,) in under_way}):
        order = before.get(order_sn)
        if order == after.get(order_sn) and (finding := _disagreement(order_sn, order, entries[order_sn])):
            yield finding


def _disagreement(order_sn: str, order: OrderRow | None, entries: list[EntryRow]) -> Finding | None:
    charges = [entry for entry in entries if entry.trantype == TranType.CHARGE]
    refunds = [entry for entry in entries if entry.trantype == TranType.REFUND]

    def finding(check: str, fault: str) -> Finding:
        state = "does not exist" if order is None else f"is {STATUS_NAMES[order.status]}"
        return Finding(check, order_sn, f"order {order_sn} {state} but {fault}")

    if len(charges) > 1:
        return finding("charged_twice", f"has {len(charges)} charges")
    by_card = any(entry.by_card for entry in entries)
    if refunds and not by_card and [(r.user_id, r.amount) for r in refunds] != [(c.user_id, c.amount) for c in charges]:
        return finding("wrong_refund", "has a refund that matches no charge")
    if order is None or order.status in (OrderStatus.CLOSED, OrderStatus.REFUNDED):
        if (kept := _takings(entries)) > 0:
            return finding("charge_without_sale", f"user {entries[0].user_id!r} is charged {kept}")
    elif order.status == OrderStatus.PAID:
        # A disputed order stays paid, and so does one that is refunded in part.
        kept = _takings(entry for entry in entries if entry.trantype not in (TranType.DISPUTE, TranType.DISPUTE_WON))
        if not charges or kept <= 0:
            return finding("sale_without_charge", "its charge was refunded" if charges else "has no charge")
        if kept != charges[0].amount - order.refunded:
            return finding("wrong_refund", f"shows {order.refunded} as refunded, while the ledger has kept {kept}")
    if order and charges and not _is_for(charges[0], order):
        charged, owed = charges[0], f"{order.amount} to {order.user_id!r}"
        return finding("wrong_charge", f"{charged.amount} was charged to {charged.user_id!r}, not {owed}")
    return None


def _is_for(charge: EntryRow, order: OrderRow) -> bool:
    # An erasure commits in the payments database first.
    return charge.amount == order.amount and (charge.user_id == order.user_id or is_pseudonym(charge.user_id))


def _takings(entries: Iterable[EntryRow]) -> Decimal:
    return sum((TAKINGS.get(entry.trantype, 0) * entry.amount for entry in entries), Decimal(0))


def _orders(sql: str, **params: object) -> dict[str, OrderRow]:
    return {row[0]: OrderRow(*row) for row in query(ORDERS, sql, **params)}


def _entries(sql: str, **params: object) -> dict[str, list[EntryRow]]:
    entries: dict[str, list[EntryRow]] = defaultdict(list)
    for row in query(PAYMENTS, sql, **params):
        entries[row[0]].append(EntryRow(*row))
    return entries
