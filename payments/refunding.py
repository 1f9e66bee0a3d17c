"""The rules of refunds, for balances and cards alike. Only the making of one differs: see `cards/refunds.py`."""

from common.protocol.records import DisputeStatus, NumberedRefund, RefundSource, RefundStatus
from common.protocol.refunds import NO_MONEY, NOT_CHARGED, last_retry, total, whole_key
from payments.batch import Batch
from payments.models import REVERSAL_ATTEMPT, Refund, TranType
from payments.money import OrderMoney, Takings
from payments.providers.base import CHARGE_DISPUTED

MORE_THAN_IS_LEFT = "more_than_is_left"


def ask_for_part(batch: Batch, order: OrderMoney, request: NumberedRefund) -> None:
    """A repeat is known by its id. Its number may have changed, if the orders database was restored."""
    number, amount = request["number"], request["refund"]
    key = request.get("refundId") or str(number)
    source = RefundSource.OUTSIDE if request.get("paidOutside") else RefundSource.SHOP
    if known := order.refund(key):
        batch.change(known, number=number)
    elif (old := order.refund(str(number))) and (old.amount, old.source) == (amount, source):
        # The same refund, first asked for without an id. While it is unmade, the provider may know it by its old key.
        if not old.is_unmade:
            batch.change(old, key=key)
    else:
        takings = next((stray for stray in order.strays if stray.left >= amount), order.own)
        batch.add_refund(takings, key, source, amount, number)
        review(batch, takings)


def ask_for_the_rest(batch: Batch, order: OrderMoney, retry: int) -> None:
    """Once for each `retry`, so that a resent request never repeats a refund that has failed."""
    last = last_retry(order.refunds)
    if (retry or order.charge) and (last is None or retry > last):
        _add_rest(batch, order.own, whole_key(retry))
        for stray in order.strays:
            if stray.left:
                _add_rest(batch, stray)


def review(batch: Batch, takings: Takings) -> None:
    """After any change: decide the refunds that are not made yet, and add one for money that must go back."""
    _decide_unmade(batch, takings)
    if takings.must_go_back and not takings.is_late:
        ask_for_the_rest(batch, takings.order, 0)  # A cancel may have come before the payment.
    # A late payment, or money that an appeal has brought back. What a failed refund left waits for the shop.
    if takings.must_go_back and takings.left > total(takings.refunds, RefundStatus.FAILED):
        _add_rest(batch, takings)


def fail(batch: Batch, refund: Refund, reason: str | None) -> None:
    batch.change(refund, status=RefundStatus.FAILED, reason=reason or "unknown", failed_at=batch.tick())


def _add_rest(batch: Batch, takings: Takings, key: str | None = None) -> None:
    key = key or f"back-{takings.attempt}-{len(takings.refunds)}"
    batch.add_refund(takings, key, RefundSource.LATE_PAYMENT if takings.is_late else RefundSource.SHOP, NO_MONEY)
    _decide_unmade(batch, takings)


def _decide_unmade(batch: Batch, takings: Takings) -> None:
    """In the order in which they came: a refund of the rest may be at the provider already, and leaves nothing."""
    unmade = [refund for refund in takings.refunds if refund.is_unmade]
    left = takings.kept - total(takings.refunds, RefundStatus.PENDING) + total(unmade, RefundStatus.PENDING)
    is_disputed = takings.dispute == DisputeStatus.OPEN
    for refund in unmade:
        is_ours_to_decide = not refund.in_doubt_since
        if refund.number is None and is_ours_to_decide:
            batch.change(refund, amount=max(left, NO_MONEY), reason=CHARGE_DISPUTED if is_disputed else None)
        elif refund.amount > left:
            fail(batch, refund, MORE_THAN_IS_LEFT if takings.paid else NOT_CHARGED)
            continue
        elif is_disputed and is_ours_to_decide and refund.source != RefundSource.OUTSIDE:
            fail(batch, refund, CHARGE_DISPUTED)
            continue
        left -= refund.amount
        if not (refund.amount and takings.checkout) or refund.source == RefundSource.OUTSIDE:
            _make_without_a_provider(batch, takings, refund)


def _make_without_a_provider(batch: Batch, takings: Takings, refund: Refund) -> None:
    batch.change(refund, status=RefundStatus.SUCCEEDED, reason=None)
    if refund.amount:
        kind = TranType.OUTSIDE_REFUND if refund.source == RefundSource.OUTSIDE else TranType.REFUND
        attempt = REVERSAL_ATTEMPT if refund.number is None else None
        batch.book(takings, kind, refund.amount, attempt=attempt, refund_number=refund.number)
