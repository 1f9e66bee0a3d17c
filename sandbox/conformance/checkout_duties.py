"""The duties of a payment service that answers with a page to pay on."""

import subprocess
from collections.abc import Callable
from dataclasses import replace

from common.protocol.records import ResultStatus
from sandbox.conformance import duties
from sandbox.conformance.duties import Skipped, expect, expect_alike, with_optional_fields
from sandbox.conformance.orders_side import Broken, OrdersSide
from sandbox.conformance.wire import Answer, Request, new_order_sn

CHARGED, DECLINED, VOIDED, REFUNDED, AWAITING_BUYER, REPORT, _ = ResultStatus


def checkout_opened(side: OrdersSide) -> None:
    """A pay request is answered with a paymentUrl."""
    _open(side)


def expiry_voids(side: OrdersSide) -> None:
    """An expire request for an unpaid order is answered as voided, and so is its repeat."""
    request, _ = _open(side)
    for _repeat in range(2):
        expect(side.ask(request.expiry()), VOIDED, "the expire request of an unpaid order")


def duplicate_answered_alike(side: OrdersSide) -> None:
    """A repeated pay request gets the same page."""
    request, first = _open(side)
    expect_alike(first, side.ask(request), "a repeated pay request")


def reversal_voids(side: OrdersSide) -> None:
    """The reversal of an order at checkout, or of an unknown one, is answered as voided."""
    expect(side.ask(_open(side)[0].reversal()), VOIDED, "the reversal of an order at checkout")
    expect(side.ask(side.new_order().reversal()), VOIDED, "the reversal of an unknown order")


def no_checkout_after_void(side: OrdersSide) -> None:
    """A pay request that comes after its order's void is declined."""
    overtaken = side.new_order()
    side.ask(overtaken.reversal())
    expect(side.ask(overtaken), DECLINED, "a pay request that its reversal overtook")
    expired, _ = _open(side)
    side.ask(expired.expiry())
    expect(side.ask(replace(expired, attempt=2)), DECLINED, "a new attempt on an expired order")


def payment_reported(side: OrdersSide) -> None:
    """Once the buyer pays, the service says so unasked."""
    request = _paid(side)
    side.unasked(request, "result 0 after the payment", lambda answer: answer.status == CHARGED)


def expiry_keeps_payment(side: OrdersSide) -> None:
    """An expire request for a paid order is answered as charged."""
    request = _paid(side)
    # The first answer may be the unasked one, and the second cannot be.
    for _repeat in range(2):
        expect(side.ask(request.expiry()), CHARGED, "the expire request of a paid order")


def payment_refunded(side: OrdersSide) -> None:
    """The reversal of a paid order is answered as refunded, and so is its repeat."""
    request = _paid(side)
    for _repeat in range(2):
        expect(side.ask(request.reversal()), REFUNDED, "the reversal of a paid order")


def no_money_kept_after_void(side: OrdersSide) -> None:
    """A voided order's page takes no money, or else the service reports that it has refunded it."""
    _paid(side)  # Shows that the command can pay at all.
    request, opened = _open(side)
    side.ask(request.expiry())
    if _pay(side, opened):
        side.unasked(
            request,
            "refund of a payment after the void",
            lambda answer: answer.status == REFUNDED or answer.refunded == request.amount,
        )


def arrays_accepted(side: OrdersSide) -> None:
    """Every record of an array is answered."""
    requests = [side.new_order(), side.new_order()]
    for batch, status in ((requests, AWAITING_BUYER), ([request.expiry() for request in requests], VOIDED)):
        side.send(batch)
        for request in batch:
            expect(side.answer_to(request), status, "a record in an array")


def unknown_fields_ignored(side: OrdersSide) -> None:
    """A field that the service does not know changes nothing."""
    request = with_optional_fields(side.new_order())
    expect(side.ask(request), AWAITING_BUYER, "a pay request with an unknown field")
    expect(side.ask(request.expiry()), VOIDED, "an expire request with an unknown field")


def bad_record_survived(side: OrdersSide) -> None:
    """An unreadable message stops no other, nor does a receipt that matches no report."""
    side.send_unreadable()
    side.send_receipt(new_order_sn(), 1)
    expect(side.ask(_open(side)[0].expiry()), VOIDED, "an expire request after a stray receipt")


def _open(side: OrdersSide) -> tuple[Request, Answer]:
    request = side.new_order()
    answer = side.ask(request)
    expect(answer, AWAITING_BUYER, f"a pay request of {side.amount:.2f}")
    if not answer.url:
        raise Broken("result 4 has no paymentUrl")
    return request, answer


def _paid(side: OrdersSide) -> Request:
    request, opened = _open(side)
    pay_or_break(side, opened)
    return request


def pay_or_break(side: OrdersSide, opened: Answer) -> None:
    if not side.pay_command:
        raise Skipped("needs --pay-with")
    if not _pay(side, opened):
        raise Broken(f"--pay-with could not pay {opened.url}")


def _pay(side: OrdersSide, opened: Answer) -> bool:
    try:
        done = subprocess.run([*side.pay_command, opened.url or ""], stdout=subprocess.DEVNULL, timeout=side.timeout)
    except subprocess.TimeoutExpired:
        raise Broken(f"--pay-with did not end in {side.timeout:g} s") from None
    return done.returncode == 0


BASIC_DUTIES: list[Callable[[OrdersSide], None]] = [checkout_opened, expiry_voids]
DUTIES = [
    *BASIC_DUTIES,
    duties.attempt_echoed,
    duplicate_answered_alike,
    duties.concurrent_duplicates_alike,
    reversal_voids,
    no_checkout_after_void,
    payment_reported,
    expiry_keeps_payment,
    payment_refunded,
    no_money_kept_after_void,
    arrays_accepted,
    unknown_fields_ignored,
    bad_record_survived,
]
