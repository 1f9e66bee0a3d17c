"""A saved card's life. No other code changes a card's status, and each of the provider's answers may come twice.

| Status         | Who moves it on                                                                    |
| PENDING        | The runner, by opening the page on which the buyer saves it.                       |
| AWAITING_BUYER | The provider, by saying that the page has its card, or can no longer be finished.  |
| SAVED, FAILED  | Only a removal, which any card may get at any time.                                |
| REMOVED        | Nobody. The runner closes its page, and has the provider forget what it has saved. |
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.conf import settings

from common import limits
from common.databases import PAYMENTS, query, transactional
from common.refusals import Code, Refusal
from payments.batch import LOCK_TIMEOUT_MS, Batch, store_rows
from payments.cards import rules
from payments.models import UNDECIDED, UNFINISHED, Card, CardStatus, Checkout, DeclineReason, ProviderCall
from payments.providers.base import Payment, Session, SessionState

LOCK_BUYER = "SELECT pg_advisory_xact_lock(hashtext('seckill cards'), hashtext(%(user_id)s)); SELECT clock_timestamp()"


def not_found() -> Refusal:
    return Refusal(Code.CARD_NOT_FOUND, "This buyer has no such card.")


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def begin(user_id: str) -> Card:
    """The buyer's unfinished card, or else a new one. The limit keeps out those who test stolen cards."""
    [(now,)] = query(PAYMENTS, LOCK_BUYER, user_id=user_id)
    cards = Card.objects.filter(user_id=user_id)
    if unfinished := cards.filter(status__in=UNFINISHED).first():
        return unfinished
    if cards.filter(created_at__gt=now - timedelta(days=1)).count() >= limits.MAX_NEW_CARDS_A_DAY:
        raise Refusal(Code.RATE_LIMITED, f"A buyer may begin to save {limits.MAX_NEW_CARDS_A_DAY} cards in 24 hours.")
    card = Card(user_id=user_id, created_at=now)
    save([card], now)
    return card


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def remove(user_id: str, card_id: str | None = None) -> list[Card]:
    """One card, or all of the buyer's. A charge of it is declined, unless the provider has already made it."""
    batch, theirs = Batch(), Card.objects.filter(user_id=user_id)
    cards = list(theirs.filter(pk=card_id) if card_id else theirs)
    for card in cards:
        card.status, card.fingerprint = CardStatus.REMOVED, None
    charges = Checkout.objects.filter(card_id__in=[card.pk for card in cards], state__in=UNDECIDED)
    for checkout in batch.checkouts(set(charges.values_list("pk", flat=True))):
        rules.card_failed(batch, checkout, DeclineReason.CARD_REMOVED)
    batch.save()
    save(cards, batch.now)
    return cards


def opened(card: Card, session: Session, now: datetime) -> None:
    if card.status == CardStatus.PENDING:  # If it was removed meanwhile, nobody ever gets this page.
        card.status, card.session_ref, card.url = CardStatus.AWAITING_BUYER, session.ref, session.url
        card.finish_by = now + finish_within()


def observed(card: Card, page: Payment) -> None:
    if page.state == SessionState.OPEN or not card.url:
        return
    card.url, card.provider_ref = None, page.card.ref if page.card else None
    if card.status == CardStatus.REMOVED:
        return
    card.status = CardStatus.SAVED if page.card else CardStatus.FAILED
    if shown := page.card:
        card.brand, card.last4, card.expires = shown.brand, shown.last4, shown.expires
        card.fingerprint = shown.fingerprint


def refused(card: Card) -> None:
    if card.status == CardStatus.PENDING:
        card.status = CardStatus.FAILED


def finish_within() -> timedelta:
    return timedelta(milliseconds=settings.PAY_WITHIN_MS)


def save(cards: Sequence[Card], now: datetime) -> None:
    """With the call that each needs next. A card that is stored already may change only under a `Batch`'s lock."""
    for card in cards:
        call, due_at = _next_call(card, now)
        card.schedule(call, now)
        if call and not card.failures and due_at:
            card.due_at = due_at
    store_rows(Card, cards)


def _next_call(card: Card, now: datetime) -> tuple[ProviderCall | None, datetime | None]:
    if card.status == CardStatus.PENDING:
        return ProviderCall.OPEN, None
    if card.status == CardStatus.REMOVED and card.provider_ref:
        return ProviderCall.REMOVE, None
    if not (card.url and card.finish_by):
        return None, None
    if card.status == CardStatus.REMOVED:
        return ProviderCall.CLOSE, now
    if card.look_at and max(card.look_at, now) < card.finish_by:
        return ProviderCall.LOOK_UP, card.look_at
    return ProviderCall.CLOSE, card.finish_by  # Its answer also finds a card that was saved with no webhook.
