"""The optional duties of a payment service that makes partial refunds. They hold with balances and at a checkout.

Each order here costs four times the run's amount, and each refund is a multiple of that amount.
"""

from collections.abc import Callable
from dataclasses import replace

from common.protocol.records import RefundStatus, ResultStatus
from sandbox.conformance import checkout_duties
from sandbox.conformance.duties import Skipped, expect, expect_balance
from sandbox.conformance.orders_side import Broken, OrdersSide
from sandbox.conformance.wire import Answer, Request

PARTS = 4


def partial_refund_reported(side: OrdersSide) -> None:
    """A refund request is answered by a report that lists it, and that much money goes back."""
    order = _charged(side)
    _expect_report(side, side.ask(order.partial_refund(1, side.amount)), {1: RefundStatus.SUCCEEDED}, parts=1)
    _expect_taken(side, PARTS - 1, "after a partial refund")


def partial_refund_made_once(side: OrdersSide) -> None:
    """Copies of a request refund once and are answered again. Another number refunds again, in a later revision."""
    order = _charged(side)
    first = order.partial_refund(1, side.amount)
    side.send([first, first, first])
    earlier = side.answer_to(first)
    later = side.ask(order.partial_refund(2, side.amount))
    _expect_report(side, later, {1: RefundStatus.SUCCEEDED, 2: RefundStatus.SUCCEEDED}, parts=2)
    if later.revision <= earlier.revision:
        raise Broken(
            f"the report of refund 2 has revision {later.revision}, and that of refund 1 had {earlier.revision}"
        )
    side.forget_answers(order)
    side.ask(first)
    _expect_taken(side, PARTS - 2, "after two partial refunds, one of them repeated")


def partial_refund_within_charge(side: OrdersSide) -> None:
    """A refund of more than is left fails, and so does one of an order that was voided."""
    order = _charged(side)
    side.ask(order.partial_refund(1, 3 * side.amount))
    report = side.ask(order.partial_refund(2, 2 * side.amount))
    _expect_report(side, report, {1: RefundStatus.SUCCEEDED, 2: RefundStatus.FAILED}, parts=3)
    voided = side.new_order()
    side.ask(voided.reversal())
    side.forget_answers(voided)
    _expect_report(side, side.ask(voided.partial_refund(1, side.amount)), {1: RefundStatus.FAILED}, parts=0)


def reversal_refunds_the_rest(side: OrdersSide) -> None:
    """After a partial refund, a reversal returns only what is left, and reports the new total."""
    order = _charged(side)
    side.ask(order.partial_refund(1, side.amount))
    _expect_report(side, _reverse(side, order), {1: RefundStatus.SUCCEEDED}, parts=PARTS)


def reversal_takes_refunds_first(side: OrdersSide) -> None:
    """The refunds that a reversal lists are made before it, and not again when their own requests come."""
    order = _charged(side)
    overtaken = order.partial_refund(1, side.amount)
    whole = _reverse(side, order, overtaken)
    _expect_report(side, whole, {1: RefundStatus.SUCCEEDED}, parts=PARTS)
    side.send(overtaken)
    # The partial refund may have had a report of its own, before that of the whole.
    again = side.unasked(overtaken, "current report", lambda answer: answer.revision >= whole.revision)
    _expect_report(side, again, {1: RefundStatus.SUCCEEDED}, parts=PARTS)


def paid_outside_moves_no_money(side: OrdersSide) -> None:
    """A refund that the shop paid by other means is booked, and the reversal leaves that part out."""
    order = _charged(side)
    outside = order.partial_refund(1, side.amount, paid_outside=True)
    if side.balance is not None:
        side.balance -= side.amount
    _expect_report(side, _reverse(side, order, outside), {1: RefundStatus.SUCCEEDED}, parts=PARTS)


def _charged(side: OrdersSide) -> Request:
    order = replace(side.new_order(), amount=PARTS * side.amount)
    answer = side.ask(order)
    if answer.status == ResultStatus.DECLINED:
        raise Skipped(f"needs a charge of {order.amount:.2f}, which was {answer}")
    if answer.status == ResultStatus.AWAITING_BUYER:
        checkout_duties.pay_or_break(side, answer)
        side.unasked(order, "result 0 after the payment", lambda answer: answer.status == ResultStatus.CHARGED)
    return order


def _reverse(side: OrdersSide, order: Request, *refunds: Request) -> Answer:
    side.send(replace(order.reversal(), extra={"refunds": [refund.refund_fields() for refund in refunds]}))
    report = side.unasked(order, "report of the whole refund", lambda answer: answer.refunded == order.amount)
    expect(report, ResultStatus.REFUNDED, "the report of the whole refund")
    return report


def _expect_report(side: OrdersSide, report: Answer, refunds: dict[int, RefundStatus], parts: int) -> None:
    if report.refunds != refunds:
        listed, expected = ({n: status.value for n, status in each.items()} for each in (report.refunds, refunds))
        raise Broken(f"the report lists the refunds {listed}; expected {expected}")
    if report.refunded != parts * side.amount:
        raise Broken(f"the report has refundedAmount {report.refunded}; expected {parts * side.amount:.2f}")


def _expect_taken(side: OrdersSide, parts: int, when: str) -> None:
    if side.balance is not None:
        expect_balance(side, side.balance - parts * side.amount, when)


DUTIES: list[Callable[[OrdersSide], None]] = [
    partial_refund_reported,
    partial_refund_made_once,
    partial_refund_within_charge,
    reversal_refunds_the_rest,
    reversal_takes_refunds_first,
    paid_outside_moves_no_money,
]
ONLY_IF_NAMED = [paid_outside_moves_no_money]  # The test account does not get that money back.
