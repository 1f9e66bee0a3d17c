"""The ledger against the provider's own list of payments, a page at a time."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal

from common.batches import grouped
from common.protocol.refunds import NO_MONEY
from payments import ledger
from payments.cards import provider_state
from payments.cards.refunds import FURTHER_MOVEMENT
from payments.models import Checkout, Refund
from payments.providers.base import Payment, Provider, RefundState, SessionState, UnknownPayment, patiently

PAGE = 100
PATIENCE_SECONDS = 10.0  # With a look-up that is throttled.
SETTLE_SECONDS = 3.0  # For money that moved a moment ago to reach the ledger.


class Reconciliation:
    """Of the payments whose checkouts were opened in a period, with all their refunds and disputes until now."""

    def __init__(self, provider: Provider, start: datetime | None, end: datetime | None) -> None:
        self.compared = 0
        self._provider = provider
        self._start, self._end = start, end

    def differences(self) -> Iterator[str]:
        listed: set[str] = set()
        suspects: list[str] = []
        deployment = provider_state.deployment()
        payments = iter(self._provider.payments(self._start, self._end))
        while page := list(itertools.islice(payments, PAGE)):
            page = _ours(page, deployment)
            listed.update(payment.session_ref for payment in page)
            suspects += [session_ref for session_ref, _ in _compare(page)]
        # The two clocks may put a checkout on different sides of the period's edge, so this proves nothing yet.
        unlisted = [session_ref for session_ref in self._paid_in_the_ledger() if session_ref not in listed]
        self.compared = len(listed) + len(unlisted)
        if suspects:
            time.sleep(SETTLE_SECONDS)
        for session_ref in dict.fromkeys(suspects + unlisted):
            yield from (difference for _, difference in _compare([self._look_up(session_ref)]))

    def _paid_in_the_ledger(self) -> Iterator[str]:
        bounds = {"created_at__gte": self._start, "created_at__lt": self._end}
        paid = Checkout.objects.filter(payment_ref__isnull=False, **{k: at for k, at in bounds.items() if at})
        return (ref or "" for ref in paid.order_by("pk").values_list("session_ref", flat=True))

    def _look_up(self, session_ref: str) -> Payment:
        try:
            return patiently(lambda: self._provider.look_up(session_ref), PATIENCE_SECONDS)
        except UnknownPayment:
            return Payment(session_ref, SessionState.CLOSED)


def _ours(payments: Sequence[Payment], deployment: str) -> list[Payment]:
    """A session with another deployment's mark, or from before there were marks, is ours only if we have stored it."""
    unsure = [payment.session_ref for payment in payments if payment.deployment not in (None, deployment)]
    foreign = set(unsure) - set(Checkout.objects.filter(session_ref__in=unsure).values_list("session_ref", flat=True))
    return [payment for payment in payments if payment.session_ref not in foreign]


def _compare(payments: Sequence[Payment]) -> Iterator[tuple[str, str]]:
    """Each difference, after its session's ref."""
    known = Checkout.objects.filter(session_ref__in=[payment.session_ref for payment in payments])
    checkouts = {checkout.session_ref: checkout for checkout in known}
    order_sns = {str(checkout.order_sn) for checkout in checkouts.values()}
    ours = _takings_by_ref(order_sns)
    made = Refund.objects.filter(order_sn__in=order_sns, provider_ref__isnull=False)
    refund_refs = grouped(((each.order_sn, each.attempt), each.provider_ref or "") for each in made)
    for payment in payments:
        if (checkout := checkouts.get(payment.session_ref)) is None:
            taken = f"payment {payment.ref} of {payment.amount:.2f} {payment.currency}"
            yield payment.session_ref, f"session {payment.session_ref}: {taken} belongs to no checkout of ours"
            continue
        theirs = {payment.ref: payment.amount} if payment.ref else {}
        theirs |= {refund.ref: -refund.amount for refund in payment.refunds if refund.state == RefundState.SUCCEEDED}
        for dispute in payment.disputes:
            withdrawn, returned = dispute.money_moved()
            theirs[dispute.ref] = returned - withdrawn
        our_refunds = refund_refs[checkout.order_sn, checkout.attempt]
        kinds = {
            **dict.fromkeys(filter(None, (payment.ref, checkout.payment_ref)), "payment"),
            **dict.fromkeys([*(each.ref for each in payment.refunds), *our_refunds], "refund"),
            **dict.fromkeys([*(each.ref for each in payment.disputes), *checkout.disputes], "dispute"),
        }
        for ref, kind in kinds.items():
            there, here = theirs.get(ref, NO_MONEY), ours.get(ref, NO_MONEY)
            if there != here:
                amounts = f"{abs(there):.2f} at the provider, and {abs(here):.2f} in the ledger"
                yield payment.session_ref, f"order {checkout.order_sn}: {kind} {ref} is {amounts}"


def _takings_by_ref(order_sns: Iterable[str]) -> dict[str, Decimal]:
    takings: dict[str, Decimal] = defaultdict(Decimal)
    for row in itertools.chain.from_iterable(ledger.rows_by_order(order_sns).values()):
        if row.provider_ref:
            takings[row.provider_ref.partition(FURTHER_MOVEMENT)[0]] += ledger.TAKINGS[row.trantype] * row.amount
    return takings
