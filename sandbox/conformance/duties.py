"""The duties of a payment service. Each is a short exchange that raises `Broken` on a wrong answer."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal

from common.protocol.records import ResultStatus
from common.values import CENT
from sandbox.conformance.orders_side import Broken, OrdersSide
from sandbox.conformance.wire import Answer, Request

CHARGED, DECLINED, VOIDED, REFUNDED, *_ = ResultStatus


class Skipped(Exception):
    """The duty cannot be checked with what the caller gave."""


class HostedCheckout(Exception):
    """The service sends its buyers to a page, so it has other duties."""


def charge_answered(side: OrdersSide) -> None:
    """A pay request for a funded user is answered as charged."""
    answer = side.ask(side.new_order())
    if answer.status == ResultStatus.AWAITING_BUYER:
        raise HostedCheckout
    expect(answer, CHARGED, f"a pay request of {side.amount:.2f} for user {side.user_id!r}")


def charge_refunded(side: OrdersSide) -> None:
    """The reversal of a charged order is answered as refunded."""
    expect(side.ask(_charge(side).reversal()), REFUNDED, "the reversal of a charged order")


def decline_answered(side: OrdersSide) -> None:
    """A pay request for an unknown user is answered as declined."""
    expect(side.ask(side.new_order(stranger=True)), DECLINED, "a pay request for an unknown user")


def duplicate_answered(side: OrdersSide) -> None:
    """A repeated pay request is answered again."""
    for request in (side.new_order(), side.new_order(stranger=True)):
        side.ask(request)
        side.ask(request)


def duplicate_answered_alike(side: OrdersSide) -> None:
    """A repeated pay request gets the stored outcome and moves no money."""
    for request in (side.new_order(), side.new_order(stranger=True)):
        expect_alike(side.ask(request), side.ask(request), "a repeated pay request")


def concurrent_duplicates_alike(side: OrdersSide) -> None:
    """Copies of a pay request that arrive together get one outcome."""
    request = side.new_order()
    for _ in range(8):
        side.send(request)
    first = side.answer_to(request)
    # A service may answer copies that it handles together only once, so their answers cannot be counted.
    side.ask(request.reversal())
    for other in side.unread_answers(request):
        # At a checkout, a copy that the reversal overtook is declined.
        if first.status != ResultStatus.AWAITING_BUYER or other.status == first.status:
            expect_alike(first, other, "a copy of a pay request")


def decline_stored(side: OrdersSide) -> None:
    """A declined request stays declined when it is repeated after the money has arrived."""
    request = _declined_then_funded(side)
    expect(side.ask(request), DECLINED, "a declined request, repeated after a refund to its user,")


def attempt_echoed(side: OrdersSide) -> None:
    """A result carries the attempt of its request."""
    for request in (side.new_order(), side.new_order(stranger=True)):
        answer = side.ask(replace(request, attempt=3))
        if answer.attempt != 3:
            raise Broken(f"attempt 3 was answered with attempt {answer.attempt or 'missing'}")


def new_attempt_decided_afresh(side: OrdersSide) -> None:
    """A declined order can be paid by its next attempt."""
    request = _declined_then_funded(side)
    expect(side.ask(replace(request, attempt=2)), CHARGED, "attempt 2, after the money arrived,")


def one_charge_per_order(side: OrdersSide) -> None:
    """A second attempt on a charged order is answered, and takes no more money."""
    request = side.new_order()
    first = side.ask(request)
    second = side.ask(replace(request, attempt=2))
    if second.status != CHARGED:
        return
    if first.payment_ref and second.payment_ref:
        if first.payment_ref != second.payment_ref:
            raise Broken(f"attempt 2 was charged again: first {first}, then {second}")
    elif side.balance is None:
        raise Skipped("needs the user's balance, or a paymentRef in results")
    if side.balance is not None:
        expect_balance(side, side.balance - side.amount, "after two attempts on one order")


def reversal_voids(side: OrdersSide) -> None:
    """The reversal of an order that was never charged is answered as voided."""
    expect(side.ask(side.new_order().reversal()), VOIDED, "the reversal of an unknown order")
    declined = side.new_order(stranger=True)
    side.ask(declined)
    expect(side.ask(declined.reversal()), VOIDED, "the reversal of a declined order")


def no_charge_after_reversal(side: OrdersSide) -> None:
    """A pay request that comes after its order's reversal is declined."""
    overtaken = side.new_order()
    side.ask(overtaken.reversal())
    expect(side.ask(overtaken), DECLINED, "a pay request that its reversal overtook")
    refunded = _charge(side)
    side.ask(refunded.reversal())
    expect(side.ask(replace(refunded, attempt=2)), DECLINED, "a new attempt on a refunded order")


def reversal_repeated_alike(side: OrdersSide) -> None:
    """A repeated reversal gets the same answer and refunds once."""
    for order in (_charge(side), side.new_order()):
        expect_alike(side.ask(order.reversal()), side.ask(order.reversal()), "a repeated reversal")


def arrays_accepted(side: OrdersSide) -> None:
    """Every record of an array is answered."""
    funded, unknown = side.new_order(), side.new_order(stranger=True)
    side.send([funded, unknown])
    expect(side.answer_to(funded), CHARGED, "a funded user's record in an array")
    expect(side.answer_to(unknown), DECLINED, "an unknown user's record in an array")
    side.send([funded.reversal(), unknown.reversal()])
    expect(side.answer_to(funded.reversal()), REFUNDED, "a charged order's reversal in an array")
    expect(side.answer_to(unknown.reversal()), VOIDED, "a declined order's reversal in an array")


def unknown_fields_ignored(side: OrdersSide) -> None:
    """A field that the service does not know changes nothing."""
    request = with_optional_fields(side.new_order())
    expect(side.ask(request), CHARGED, "a pay request with an unknown field")
    expect(side.ask(request.reversal()), REFUNDED, "a reversal with an unknown field")


def bad_record_survived(side: OrdersSide) -> None:
    """An unreadable message stops no other, and a negative amount is not charged."""
    side.send_unreadable()
    negative, request = replace(side.new_order(), amount=-side.amount), side.new_order()
    side.send(negative)
    expect(side.ask(request), CHARGED, "a pay request after two bad ones")
    side.ask(request.reversal())  # Gives an answer to the bad record, which none is owed, time to arrive.
    if any(answer.status == CHARGED for answer in side.unread_answers(negative)):
        raise Broken("a negative amount was charged")


def with_optional_fields(request: Request) -> Request:
    """A field that nobody knows, and line items in place of the one item."""
    item = {"goodsId": 1, "sku": None, "name": "Seckill check", "quantity": 1, "price": f"{request.amount:.2f}"}
    cart = {"goodsId": None, "quantity": None, "name": None, "lineItems": [item], "shipping": "0.00"}
    return replace(request, extra={"addedLater": {"list": [1, None]}, **cart})


def expect_money_restored(side: OrdersSide) -> None:
    """Once every order is reversed, the user has the balance that they began with."""
    if side.balance is not None:
        expect_balance(side, side.balance, "after every order was reversed")


def expect_balance(side: OrdersSide, balance: Decimal, when: str) -> None:
    # No record asks for a balance, but the balance is the largest amount that can be charged.
    for amount, expected, word in ((balance + CENT, DECLINED, "more"), (balance, CHARGED, "less")):
        if not amount:
            continue
        probe = replace(side.new_order(), amount=amount)
        status = side.ask(probe).status
        if status == CHARGED:
            side.ask(probe.reversal())
        if status != expected:
            side.balance = None  # Or every later duty would be blamed for this one.
            raise Broken(f"{when}, the user has {word} than {balance:.2f}")


def _declined_then_funded(side: OrdersSide) -> Request:
    if side.balance is None:
        raise Skipped("needs the user's balance")
    whole_balance = replace(side.new_order(), amount=side.balance)
    expect(side.ask(whole_balance), CHARGED, "a pay request for the whole balance")
    request = side.new_order()
    expect(side.ask(request), DECLINED, "a pay request on an empty account")
    side.ask(whole_balance.reversal())
    return request


def _charge(side: OrdersSide) -> Request:
    request = side.new_order()
    expect(side.ask(request), CHARGED, f"a pay request of {side.amount:.2f} for user {side.user_id!r}")
    return request


def expect(answer: Answer, status: ResultStatus, what: str) -> None:
    if answer.status != status:
        raise Broken(f"{what} was {answer}; expected {status.name.lower().replace('_', ' ')}")


def expect_alike(first: Answer, second: Answer, what: str) -> None:
    if (first.status, first.payment_ref, first.url) != (second.status, second.payment_ref, second.url):
        elsewhere = " at another paymentUrl" if first.url and second.url and first.url != second.url else ""
        raise Broken(f"{what} was answered differently: first {first}, then {second}{elsewhere}")


# The others build on these two.
BASIC_DUTIES: list[Callable[[OrdersSide], None]] = [charge_answered, charge_refunded]
DUTIES = [
    *BASIC_DUTIES,
    decline_answered,
    duplicate_answered,
    duplicate_answered_alike,
    concurrent_duplicates_alike,
    decline_stored,
    attempt_echoed,
    new_attempt_decided_afresh,
    one_charge_per_order,
    reversal_voids,
    no_charge_after_reversal,
    reversal_repeated_alike,
    arrays_accepted,
    unknown_fields_ignored,
    bad_record_survived,
]
