"""One call to the provider: made on a thread with no database, and then stored."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from django.conf import settings
from pydantic import TypeAdapter

from common import backoff
from common.batches import halving
from common.databases import PAYMENTS, UNAVAILABLE, transactional
from common.protocol.records import PaymentUrl, RefundStatus
from common.protocol.refunds import total
from payments import money
from payments.batch import Batch
from payments.cards import refunds, rules, saved
from payments.models import Card, Checkout, CheckoutState, DeclineReason, ProviderCall
from payments.providers.base import (
    CardRefused,
    CardSetup,
    KeySpent,
    LineItem,
    Payment,
    Provider,
    ProviderError,
    Purchase,
    Refund,
    Refused,
    Session,
    SessionState,
    Throttled,
    Unavailable,
    UnknownPayment,
    describe,
)

logger = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 15  # Between the tries of one checkout.
FIRST_CALLS = (ProviderCall.OPEN, ProviderCall.PREPARE)  # They move no money, so a new key is safe.

check_url: Callable[[str], str] = TypeAdapter(PaymentUrl).validate_python

Answer = Session | Payment | Sequence[Refund] | None


@dataclass(frozen=True)
class FinishedCall:
    row: Checkout | Card  # As it stood before the call.
    answer: Answer | Exception


def make(provider: Provider, row: Checkout | Card, deployment: str, goes_on: bool = False) -> FinishedCall:
    """The key and every parameter come from the stored row, so a call that is repeated after a crash is the same.

    `goes_on` says that this process has just made and stored the checkout's previous refund.
    """
    try:
        if isinstance(row, Card):
            return FinishedCall(row, _ask_about_card(provider, row, deployment))
        return FinishedCall(row, _ask(provider, row, deployment, goes_on))
    except Exception as error:
        if not isinstance(error, ProviderError):
            logger.exception("The provider's %s failed for %s", row.call, _name(row))
        return FinishedCall(row, error)


def _ask_about_card(provider: Provider, card: Card, deployment: str) -> Answer:
    if card.call == ProviderCall.OPEN:
        back = (settings.CARD_RETURN_URL or return_url("")).replace("{cardId}", str(card.pk))
        terms, within = settings.CARD_TERMS, saved.finish_within()
        setup = CardSetup(str(card.pk), settings.CURRENCY or "", back, terms, card.first_tried_at, within, deployment)
        return _linkable(provider.save_card(setup, f"{card.pk}-save-{card.key_number}"))
    if card.call == ProviderCall.REMOVE:
        provider.remove_card(card.provider_ref or "")
        return None
    return (provider.close if card.call == ProviderCall.CLOSE else provider.look_up)(card.session_ref or "")


def _ask(provider: Provider, checkout: Checkout, deployment: str, goes_on: bool) -> Answer:
    key = f"{checkout.order_sn}-{checkout.attempt}-{checkout.call}-{checkout.key_number}"
    if checkout.call == ProviderCall.OPEN:
        return _linkable(provider.open(_purchase(checkout, deployment), key))
    if checkout.call == ProviderCall.PREPARE:
        return Session(provider.prepare_charge(_purchase(checkout, deployment), checkout.card_ref or "", key), url="")
    if checkout.call == ProviderCall.CHARGE:
        return provider.charge(checkout.session_ref or "")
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


def _linkable(session: Session) -> Session:
    check_url(session.url)
    return session


def _name(row: Checkout | Card) -> str:
    return f"card {row.pk}" if isinstance(row, Card) else f"order {row.order_sn}"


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
        logger.error("The provider's answer for %s cannot be stored: %s", _name(alone[0].row), cause)
        return _store([FinishedCall(alone[0].row, error)], polling)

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
    by_id: dict[object, FinishedCall] = {call.row.pk: call for call in calls}
    poll_at = batch.now + timedelta(seconds=settings.PROVIDER_POLL_SECONDS) if polling else None
    cards = list(Card.objects.filter(pk__in=[call.row.pk for call in calls if isinstance(call.row, Card)]))
    for card in cards:
        _apply_to_card(batch, card, by_id[card.pk].row, by_id[card.pk].answer)
        card.look_at = card.look_at or poll_at if card.url else None
    saved.save(cards, batch.now)
    before = {call.row.pk: call.row for call in calls if isinstance(call.row, Checkout)}
    checkouts = batch.checkouts(before)
    for checkout in checkouts:
        _apply(batch, checkout, before[checkout.pk], by_id[checkout.pk].answer)
        if checkout.url or total(money.of(checkout).refunds, RefundStatus.PENDING):
            checkout.look_at = checkout.look_at or poll_at
        refunds.keep_looking(batch, checkout)
    batch.save()
    made = {id: answer for id in before if isinstance(answer := by_id[id].answer, Sequence)}
    # A run that ended early has tried the next refund already, so that one needs the look-up.
    whole_runs = {id for id, answer in made.items() if len(answer) == len(refunds.next_run(before[id]))}
    return [checkout.pk for checkout in checkouts if checkout.call == ProviderCall.REFUND and checkout.pk in whole_runs]


def _apply(batch: Batch, checkout: Checkout, before: Checkout, answer: Answer | Exception) -> None:
    if isinstance(answer, Session):
        rules.opened(checkout, answer)
    elif isinstance(answer, Payment):
        _note_look(checkout, before)
        rules.observed(batch, checkout, before, answer)
        is_unsettled = checkout.url or checkout.state == CheckoutState.OPEN
        if is_unsettled and before.call in (ProviderCall.CLOSE, ProviderCall.CHARGE):
            _try_later(batch, checkout, before, ProviderError("The provider does not yet know whether the buyer paid."))
    elif not isinstance(answer, Exception) or (
        isinstance(answer, Refused | KeySpent) and before.call == ProviderCall.REFUND
    ):
        if refunds.answered(batch, checkout, before, answer or ()) and isinstance(answer, Exception):
            _try_later(batch, checkout, before, answer)
        else:
            checkout.failures, checkout.last_error = 0, None
    elif isinstance(answer, CardRefused) and before.call == ProviderCall.PREPARE:
        rules.card_failed(batch, checkout, DeclineReason(answer.reason))
    elif isinstance(answer, Refused) and before.call in FIRST_CALLS:
        logger.warning("The provider refuses the amount of order %s: %s", checkout.order_sn, answer)
        if checkout.state == CheckoutState.NEW:
            rules.went_unpaid(batch, checkout, DeclineReason.AMOUNT_REFUSED)
    else:
        _try_later(batch, checkout, before, answer)


def _apply_to_card(batch: Batch, card: Card, before: Checkout | Card, answer: Answer | Exception) -> None:
    if isinstance(answer, UnknownPayment) and before.call == ProviderCall.CLOSE:
        # As after a change of keys. No money rests on it.
        answer = Payment(card.session_ref or "", SessionState.CLOSED)
    if isinstance(answer, Session):
        saved.opened(card, answer, batch.now)
    elif isinstance(answer, Payment):
        _note_look(card, before)
        saved.observed(card, answer)
        if card.url and before.call == ProviderCall.CLOSE:
            _try_later(batch, card, before, ProviderError("The provider does not yet know whether a card was saved."))
    elif isinstance(answer, Refused) and before.call == ProviderCall.OPEN:
        logger.warning("The provider refuses a page for card %s: %s", card.pk, answer)
        saved.refused(card)
    elif isinstance(answer, Exception):
        _try_later(batch, card, before, answer)
    else:
        card.provider_ref = None  # The provider has removed it.


def _note_look(row: Checkout | Card, before: Checkout | Card) -> None:
    if before.call == ProviderCall.LOOK_UP:
        row.failures, row.last_error = 0, None
        if row.look_at == before.look_at:  # Or else a notification came during the call.
            row.look_at = None


def _try_later(batch: Batch, row: Checkout | Card, before: Checkout | Card, error: Exception) -> None:
    if isinstance(error, KeySpent) and before.call in FIRST_CALLS and row.key_number == before.key_number:
        row.key_number, row.first_tried_at = row.key_number + 1, None
    # A throttled call keeps its place in the queue, and the whole queue waits.
    if isinstance(error, Throttled) or row.call != before.call:
        return
    pause = backoff.seconds(row.failures, FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
    row.failures += 1
    row.last_error = describe(error)
    row.due_at = batch.now + timedelta(seconds=pause)
