"""Deciding reverse, expire and refund requests. Money goes back the way it came, whichever way is now in use.

A reverse request that finds no charge voids the order, which refuses any charge that comes later. An expire request
never refunds: a charge that it finds stands, and is its answer. Each function returns, after the commit, the results
for balances. The runner sends those for cards.
"""

from collections.abc import Sequence

from common.databases import PAYMENTS, transactional
from common.protocol.records import RefundRecord, ResultRecord, ResultStatus, ReverseRecord
from common.protocol.refunds import last_retry
from payments import ledger, refunding, results
from payments.batch import LOCK_TIMEOUT_MS, Batch
from payments.cards import rules
from payments.cards.requests import may_be_by_card
from payments.models import REVERSAL_ATTEMPT, Ending, TranType
from payments.money import OrderMoney

STATUSES: dict[int, int] = {
    TranType.CHARGE: ResultStatus.CHARGED,
    TranType.REFUND: ResultStatus.REFUNDED,
    TranType.VOID: ResultStatus.VOIDED,
}


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def reverse(requests: Sequence[ReverseRecord], *, orphaned: bool = False) -> list[ResultRecord]:
    """`orphaned` is for orders that are gone: no result is sent, and a refund that has failed is tried again."""
    batch, orders = _load(requests)
    for request in requests:
        order = orders[request["orderSn"]]
        for earlier in request.get("refunds") or ():
            refunding.ask_for_part(batch, order, earlier)
        for checkout in order.checkouts:
            checkout.orphaned |= orphaned
        if order.live:
            rules.end(batch, order.live, Ending.EXPIRE if request.get("expire") else Ending.REVERSE)
        elif not (order.charge or order.reversal):
            buyer = None if order.outcomes else request["userId"]
            batch.book(order.own, TranType.VOID, request["amount"], REVERSAL_ATTEMPT, user_id=buyer)
        if not request.get("expire"):
            retry = (last_retry(order.refunds) or 0) + 1 if orphaned and order.refunds else request.get("retry") or 0
            refunding.ask_for_the_rest(batch, order, retry)
        batch.answer(order)
    batch.save()
    return [_result(order) for request in requests if not (order := orders[request["orderSn"]]).live]


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def refund(requests: Sequence[RefundRecord]) -> list[ResultRecord]:
    """After a restore, a request can overtake the replay of its order's lost charge. Unanswered, it comes again."""
    batch, orders = _load(requests)
    known = {order_sn: order for order_sn, order in orders.items() if order.outcomes or order.checkouts}
    for request in requests:
        if order := known.get(request["orderSn"]):
            refunding.ask_for_part(batch, order, request)
            batch.answer(order)
    batch.save()
    return [results.report(order) for order in known.values() if not order.live]


def _load(requests: Sequence[ReverseRecord | RefundRecord]) -> tuple[Batch, dict[str, OrderMoney]]:
    order_sns, user_ids = {each["orderSn"] for each in requests}, {each["userId"] for each in requests}
    batch = Batch(by_card=may_be_by_card(order_sns))
    # The buyer's lock keeps two refunds of one order apart. An erasure may have given the buyer another id.
    while True:
        ledger.lock_balances(user_ids)
        orders = batch.orders(order_sns)
        if (charged := {row.user_id for order in orders.values() for row in order.outcomes}) <= user_ids:
            return batch, orders
        user_ids |= charged
        batch.forget()


def _result(order: OrderMoney) -> ResultRecord:
    # Orders keeps the newest report, so after one report only another can say that nothing is left.
    if order.charge and (order.checkouts or any(refund.number for refund in order.refunds)):
        return results.report(order)
    outcome = order.reversal or order.charge
    assert outcome, "a request that finds no charge voids its order"
    return {"orderSn": order.order_sn, "status": STATUSES[outcome.trantype], "paymentRef": str(outcome.id)}
