"""One call to the provider: made on a thread with no database, and then stored."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal

from django.conf import settings
from pydantic import TypeAdapter

from common import backoff, limits
from common.batches import halving
from common.databases import PAYMENTS, UNAVAILABLE, transactional
from common.protocol.records import PaymentUrl
from payments import partial_refunds
from payments.cards import money, rules
from payments.cards.batch import CheckoutBatch
from payments.models import Checkout, CheckoutState, DeclineReason, ProviderCall
from payments.providers.base import (
    KeySpent,
    LineItem,
    Payment,
    Provider,
    ProviderError,
    Purchase,
    Refund,
    Refused,
    Session,
    Throttled,
)

logger = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 15  # Between the tries of one checkout.

check_url: Callable[[str], str] = TypeAdapter(PaymentUrl).validate_python

Answer = Session | Payment | Sequence[Refund]


@dataclass(frozen=True)
class FinishedCall:
    checkout: Checkout  # As it stood before the call.
    answer: Answer | Exception


def make(provider: Provider, checkout: Checkout, deployment: str) -> FinishedCall:
    """The key and every parameter come from the stored row, so a call that is repeated after a crash is the same."""
    try:
        return FinishedCall(checkout, _ask(provider, checkout, deployment))
    except Exception as error:
        if not isinstance(error, ProviderError):
            logger.exception("The provider's %s failed for order %s", checkout.call, checkout.order_sn)
        return FinishedCall(checkout, error)


def _ask(provider: Provider, checkout: Checkout, deployment: str) -> Answer:
    key = f"{checkout.order_sn}-{checkout.attempt}-{checkout.call}-{checkout.key_number}"
    if checkout.call == ProviderCall.OPEN:
        session = provider.open(_purchase(checkout, deployment), key)
        check_url(session.url)
        return session
    if checkout.call == ProviderCall.CLOSE:
        return provider.close(checkout.session_ref or "")
    # A refund starts with a look-up too. Its key may be new, or forgotten by the provider, although an earlier try
    # has made it. Whatever is news is stored first, and then it is decided again what is left to refund.
    payment = provider.look_up(checkout.session_ref or "")
    if checkout.call == ProviderCall.LOOK_UP or rules.has_news(checkout, payment):
        return payment
    return _refund(provider, checkout, key)


def _purchase(checkout: Checkout, deployment: str) -> Purchase:
    order_sn = str(checkout.order_sn)
    return Purchase(
        order_sn,
        checkout.attempt,
        checkout.amount,
        checkout.currency,
        checkout.name,
        checkout.quantity,
        return_url(order_sn),
        [LineItem(item["name"], item["quantity"], Decimal(item["price"])) for item in checkout.line_items or ()],
        checkout.shipping or Decimal(0),
        checkout.ship_to_countries or (),
        checkout.first_tried_at,
        timedelta(seconds=checkout.pay_within_seconds or settings.PAY_WITHIN_MS / 1000),
        deployment,
    )


def return_url(order_sn: str) -> str:
    return str(settings.CHECKOUT_RETURN_URL.replace("{orderSn}", order_sn))


def _refund(provider: Provider, checkout: Checkout, key: str) -> list[Refund]:
    payment_ref, currency = checkout.payment_ref or "", checkout.currency
    if unsent := money.unsent(checkout):
        part = unsent[0]
        made = provider.refund_part(payment_ref, part.amount, currency, str(part), f"{part}-part-{part.key_number}")
        return [replace(made, request_id=str(part))]
    rest = money.still_to_refund(checkout)
    if money.paid_outside(checkout):  # The provider has more left than we owe, and `refund` may give back all of it.
        return [provider.refund_part(payment_ref, rest, currency, f"{checkout.order_sn}-rest", key)]
    return list(provider.refund(payment_ref, rest, key))


def store(calls: Sequence[FinishedCall], *, polling: bool) -> None:
    """`polling` is for a provider that lists no changes. An answer that cannot be stored holds up no other."""

    def store_failure(alone: Sequence[FinishedCall], error: Exception) -> list[None]:
        if isinstance(error, UNAVAILABLE):
            raise error
        # With no traceback, since the rest of a database's error may quote the row, and so an address.
        cause = describe(error)
        logger.error("The provider's answer for order %s cannot be stored: %s", alone[0].checkout.order_sn, cause)
        return _store([FinishedCall(alone[0].checkout, error)], polling)

    halving(
        lambda some: _store(some, polling),
        calls,
        may_be_one_item=lambda error: not isinstance(error, UNAVAILABLE),
        failed=store_failure,
    )


@transactional(PAYMENTS)
def _store(calls: Sequence[FinishedCall], polling: bool) -> list[None]:
    batch = CheckoutBatch()
    by_id = {call.checkout.pk: call for call in calls}
    for checkout in batch.load(pk__in=by_id):
        _apply(batch, checkout, by_id[checkout.pk].checkout, by_id[checkout.pk].answer)
        if polling and not checkout.look_at and (checkout.url or money.pending(checkout)):
            checkout.look_at = batch.now + timedelta(seconds=settings.PROVIDER_POLL_SECONDS)
    batch.save()
    return [None] * len(calls)


def _apply(batch: CheckoutBatch, checkout: Checkout, before: Checkout, answer: Answer | Exception) -> None:
    if isinstance(answer, Session):
        rules.opened(checkout, answer)
    elif isinstance(answer, Payment):
        rules.observed(batch, checkout, answer)
        if before.call == ProviderCall.CLOSE and checkout.url:
            _try_later(batch, checkout, before, ProviderError("The provider does not yet know whether the buyer paid."))
        elif before.call == ProviderCall.LOOK_UP:
            checkout.failures, checkout.last_error = 0, None
            if checkout.look_at == before.look_at:  # Or else a notification came during the call.
                checkout.look_at = None
    elif not isinstance(answer, Exception) or (isinstance(answer, Refused) and before.call == ProviderCall.REFUND):
        _refund_answered(batch, checkout, before, answer)
    elif isinstance(answer, Refused) and before.call == ProviderCall.OPEN:
        logger.warning("The provider refuses the amount of order %s: %s", checkout.order_sn, answer)
        if checkout.state == CheckoutState.NEW:
            rules.went_unpaid(batch, checkout, DeclineReason.AMOUNT_REFUSED)
    else:
        if isinstance(answer, KeySpent) and before.call in (ProviderCall.OPEN, ProviderCall.REFUND):
            _take_a_new_key(checkout, before)
        _try_later(batch, checkout, before, answer)


def _refund_answered(
    batch: CheckoutBatch, checkout: Checkout, before: Checkout, answer: Sequence[Refund] | Refused
) -> None:
    checkout.failures, checkout.last_error = 0, None
    if not isinstance(answer, Refused):
        rules.refunds_observed(batch, checkout, answer)
    if asked := money.unsent(before):
        for part in money.unsent(checkout):
            if part.pk == asked[0].pk:  # Still unsent, so the answer was a refusal or an older refund.
                partial_refunds.fail(part, describe(answer) if isinstance(answer, Refused) else "unknown")
        return
    if isinstance(answer, Refused):
        checkout.refund_failure = describe(answer)
    elif sum(refund.amount for refund in answer) < money.still_to_refund(before):
        checkout.look_at = batch.now  # Someone else refunded the rest.
    if checkout.key_number == before.key_number:
        checkout.refund_tried = True
        checkout.key_number += 1


def _take_a_new_key(checkout: Checkout, before: Checkout) -> None:
    if asked := money.unsent(before):
        for part in checkout.partial_refunds:
            if part.pk == asked[0].pk:
                part.key_number = max(part.key_number, asked[0].key_number + 1)
    elif checkout.key_number == before.key_number:
        checkout.key_number, checkout.first_tried_at = checkout.key_number + 1, None


def _try_later(batch: CheckoutBatch, checkout: Checkout, before: Checkout, error: Exception) -> None:
    # A throttled call keeps its place in the queue, and the whole queue waits.
    if isinstance(error, Throttled) or checkout.call != before.call:
        return
    pause = backoff.seconds(checkout.failures, FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
    checkout.failures += 1
    checkout.last_error = describe(error)
    checkout.due_at = batch.now + timedelta(seconds=pause)


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, ProviderError) else f"{type(error).__name__}: {error}".partition("\n")[0]
    return " ".join(text.split())[: limits.MAX_TEXT_LENGTH]
