"""One call to the provider: made on a thread with no database, and then stored."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from django.conf import settings
from pydantic import TypeAdapter

from common import backoff, limits
from common.batches import halving
from common.databases import PAYMENTS, UNAVAILABLE, transactional
from common.protocol.records import PaymentUrl, RefundStatus
from common.protocol.refunds import total
from payments import money
from payments.batch import Batch
from payments.cards import refunds, rules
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
    Unavailable,
)

logger = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 15  # Between the tries of one checkout.

check_url: Callable[[str], str] = TypeAdapter(PaymentUrl).validate_python

Answer = Session | Payment | Sequence[Refund]


@dataclass(frozen=True)
class FinishedCall:
    checkout: Checkout  # As it stood before the call.
    answer: Answer | Exception


def make(provider: Provider, checkout: Checkout, deployment: str, goes_on: bool = False) -> FinishedCall:
    """The key and every parameter come from the stored row, so a call that is repeated after a crash is the same.

    `goes_on` says that this process has just made and stored the checkout's previous refund.
    """
    try:
        return FinishedCall(checkout, _ask(provider, checkout, deployment, goes_on))
    except Exception as error:
        if not isinstance(error, ProviderError):
            logger.exception("The provider's %s failed for order %s", checkout.call, checkout.order_sn)
        return FinishedCall(checkout, error)


def _ask(provider: Provider, checkout: Checkout, deployment: str, goes_on: bool) -> Answer:
    if checkout.call == ProviderCall.OPEN:
        key = f"{checkout.order_sn}-{checkout.attempt}-open-{checkout.key_number}"
        session = provider.open(_purchase(checkout, deployment), key)
        check_url(session.url)
        return session
    if checkout.call == ProviderCall.CLOSE:
        return provider.close(checkout.session_ref or "")
    has_a_refund = checkout.call == ProviderCall.REFUND and money.of(checkout).unsent
    if not (has_a_refund and goes_on):
        # A run of refunds starts with a look-up too. An earlier try may have made the first, under a key that the
        # provider has forgotten. Whatever is news is stored first, and then it is decided again what is left.
        try:
            payment = provider.look_up(checkout.session_ref or "")
        except (KeySpent, Refused) as error:  # These would pass for an answer to the refund, which was not sent.
            raise Unavailable(str(error)) from None
        if not has_a_refund or refunds.has_news(checkout, payment):
            return payment
    return refunds.send(provider, checkout)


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


def store(calls: Sequence[FinishedCall], *, polling: bool) -> set[int]:
    """`polling` is for a provider that lists no changes. An answer that cannot be stored holds up no other.

    Returns the ids of the checkouts whose next refund goes on from this one.
    """

    def store_failure(alone: Sequence[FinishedCall], error: Exception) -> list[int]:
        if isinstance(error, UNAVAILABLE):
            raise error
        # With no traceback, since the rest of a database's error may quote the row, and so an address.
        cause = describe(error)
        logger.error("The provider's answer for order %s cannot be stored: %s", alone[0].checkout.order_sn, cause)
        return _store([FinishedCall(alone[0].checkout, error)], polling)

    going_on = halving(
        lambda some: _store(some, polling),
        calls,
        may_be_one_item=lambda error: not isinstance(error, UNAVAILABLE),
        failed=store_failure,
    )
    return set(going_on)


@transactional(PAYMENTS)
def _store(calls: Sequence[FinishedCall], polling: bool) -> list[int]:
    batch = Batch()
    by_id = {call.checkout.pk: call for call in calls}
    checkouts = batch.checkouts(by_id)
    for checkout in checkouts:
        _apply(batch, checkout, by_id[checkout.pk].checkout, by_id[checkout.pk].answer)
        if (
            polling
            and not checkout.look_at
            and (checkout.url or total(money.of(checkout).refunds, RefundStatus.PENDING))
        ):
            checkout.look_at = batch.now + timedelta(seconds=settings.PROVIDER_POLL_SECONDS)
        refunds.keep_looking(batch, checkout)
    batch.save()
    return [
        checkout.pk
        for checkout in checkouts
        if checkout.call == ProviderCall.REFUND and isinstance(by_id[checkout.pk].answer, Sequence)
    ]


def _apply(batch: Batch, checkout: Checkout, before: Checkout, answer: Answer | Exception) -> None:
    if isinstance(answer, Session):
        rules.opened(checkout, answer)
    elif isinstance(answer, Payment):
        if before.call == ProviderCall.LOOK_UP:
            checkout.failures, checkout.last_error = 0, None
            if checkout.look_at == before.look_at:  # Or else a notification came during the call.
                checkout.look_at = None
        rules.observed(batch, checkout, before, answer)
        if before.call == ProviderCall.CLOSE and checkout.url:
            _try_later(batch, checkout, before, ProviderError("The provider does not yet know whether the buyer paid."))
    elif not isinstance(answer, Exception) or (
        isinstance(answer, Refused | KeySpent) and before.call == ProviderCall.REFUND
    ):
        if refunds.answered(batch, checkout, before, answer) and isinstance(answer, Exception):
            _try_later(batch, checkout, before, answer)
        else:
            checkout.failures, checkout.last_error = 0, None
    elif isinstance(answer, Refused) and before.call == ProviderCall.OPEN:
        logger.warning("The provider refuses the amount of order %s: %s", checkout.order_sn, answer)
        if checkout.state == CheckoutState.NEW:
            rules.went_unpaid(batch, checkout, DeclineReason.AMOUNT_REFUSED)
    else:
        if (
            isinstance(answer, KeySpent)
            and before.call == ProviderCall.OPEN
            and checkout.key_number == before.key_number
        ):
            checkout.key_number, checkout.first_tried_at = checkout.key_number + 1, None
        _try_later(batch, checkout, before, answer)


def _try_later(batch: Batch, checkout: Checkout, before: Checkout, error: Exception) -> None:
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
