"""Whether one order and its rows in the ledger tell the same story."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from common.protocol.records import RefundStatus
from operations.audit.report import Finding
from operations.erasing.pseudonyms import is_pseudonym
from orders.statuses import ENDED, OrderStatus
from payments.ledger import TAKINGS
from payments.models import TranType

ZERO = Decimal(0)
_REFUNDS = (TranType.REFUND, TranType.OUTSIDE_REFUND)
_DISPUTES = (TranType.DISPUTE, TranType.DISPUTE_WON)

Fault = tuple[str, str]  # The name of a check, and what is wrong.


class OrderRow(NamedTuple):
    status: int
    version: int
    user_id: str
    amount: Decimal
    refunded: Decimal
    net_amount: Decimal
    dispute: str | None
    refund_pending: Decimal
    refunds: dict[str, list[Any]] | None  # Of its adjustments, by key: the number, amount, source and status of each.


class LedgerRow(NamedTuple):
    trantype: int
    user_id: str
    amount: Decimal
    by_card: bool
    refund_number: int | None
    refunds: dict[str, list[str]] | None  # With a charge, those that payments has, by key: amount, source and status.


def disagreement(order_sn: str, order: OrderRow | None, ledger: Sequence[LedgerRow]) -> Finding | None:
    """Only the first, since the others mostly follow from it."""
    for check, fault in _faults(order, ledger):
        state = "does not exist" if order is None else f"is {OrderStatus(order.status).label}"
        return Finding(check, order_sn, f"order {order_sn} {state} but {fault}")
    return None


def _faults(order: OrderRow | None, ledger: Sequence[LedgerRow]) -> Iterator[Fault]:
    charges = [row for row in ledger if row.trantype == TranType.CHARGE]
    if len(charges) > 1:
        yield "charged_twice", f"has {len(charges)} charges"
    if not any(row.by_card for row in ledger) and not _balance_refunds_fit(charges, ledger):
        yield "wrong_refund", "has a refund that matches no charge"
    if (order is None or order.status in ENDED) and (kept := _takings(ledger)) > (order.refund_pending if order else 0):
        yield "charge_without_sale", f"user {ledger[0].user_id!r} is charged {kept}"
    if order is None:
        return
    if charges and not _is_for(charges[0], order):
        charged, owed = charges[0], f"{order.amount} to {order.user_id!r}"
        yield "wrong_charge", f"{charged.amount} was charged to {charged.user_id!r}, not {owed}"
    if charges:
        yield from _faults_of_adjustments(order.refunds or {}, charges[0].refunds or {})
    if order.status == OrderStatus.PAID or order.status in ENDED:
        yield from _faults_of_amounts(order, charges, ledger)


def _balance_refunds_fit(charges: Sequence[LedgerRow], ledger: Sequence[LedgerRow]) -> bool:
    """They go to the buyer who paid and never exceed the charge. A whole refund leaves nothing."""
    if not (refunds := [row for row in ledger if row.trantype in _REFUNDS]):
        return True
    to_the_payer = {row.user_id for row in refunds} == {row.user_id for row in charges}
    is_whole = any(row.refund_number is None for row in refunds)
    return to_the_payer and (_takings(ledger) == 0 if is_whole else _takings(ledger) >= 0)


def _faults_of_adjustments(ours: dict[str, list[Any]], theirs: dict[str, list[str]]) -> Iterator[Fault]:
    for key, (number, amount, source, status) in ours.items():
        there = theirs.get(key)
        if number is None:
            yield "adjustment", f"has a refund of {amount} whose adjustment is gone"
        elif status == RefundStatus.PENDING and (there is None or there[:2] == [amount, source]):
            continue  # Its request or its answer may be on the way.
        elif there != [amount, source, status] and (there or status != RefundStatus.FAILED):
            has = f"{there[0]} ({there[1]}) as {there[2]}" if there else "no such refund"
            yield (
                "adjustment",
                f"its adjustment {number} shows {amount} ({source}) as {status}; payments has {has}",
            )


def _faults_of_amounts(order: OrderRow, charges: Sequence[LedgerRow], ledger: Sequence[LedgerRow]) -> Iterator[Fault]:
    """The ledger may have a pending refund already, of which the order has not heard yet."""
    has_a_stray = any(row.trantype == TranType.LATE_PAYMENT for row in ledger)  # It counts only in the net amount.
    if order.status == OrderStatus.PAID:
        # A disputed order stays paid, and so does one that is refunded in part.
        kept = _takings(row for row in ledger if row.trantype not in _DISPUTES)
        if not charges or kept + order.refund_pending <= 0:
            yield "sale_without_charge", "its charge was refunded" if charges else "has no charge"
        if not (has_a_stray or 0 <= order.amount - order.refunded - kept <= order.refund_pending):
            yield "wrong_refund", f"shows {order.refunded} as refunded, while the ledger has kept {kept}"
    if order.dispute is None and any(row.trantype == TranType.DISPUTE for row in ledger) and not has_a_stray:
        yield "dispute", "shows no dispute, while the ledger has one"
    if not 0 <= order.net_amount - (net_amount := _takings(ledger)) <= order.refund_pending:
        yield "net_amount", f"shows a net amount of {order.net_amount}, while the ledger's is {net_amount:.2f}"


def _is_for(charge: LedgerRow, order: OrderRow) -> bool:
    # An erasure commits in the payments database first.
    return charge.amount == order.amount and (charge.user_id == order.user_id or is_pseudonym(charge.user_id))


def _takings(ledger: Iterable[LedgerRow]) -> Decimal:
    return sum((TAKINGS.get(row.trantype, 0) * row.amount for row in ledger), ZERO)
