"""Saving a card, reading it and removing it."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Annotated, Literal

from django.conf import settings
from pydantic import Field
from typing_extensions import TypedDict

from common import card_tokens
from common.databases import PAYMENTS, reconnecting
from common.refusals import Code, Refusal
from common.values import UserIdText
from common.web.batcher import Batcher
from common.web.exchange import Request
from common.web.routing import Access, Routes
from common.web.shapes import Filter, WaitQuery, uuid_in
from common.web.threads import SHOP_THREADS, Threads
from common.web.tokens import Caller
from common.web.watcher import Watcher
from payments.cards import saved
from payments.models import UNFINISHED, Card, CardStatus

routes = Routes()

PAGE_SIZE = 100
_BUYER_THREADS = Threads("cards", count=2, backlog=2000)


class CardDocument(TypedDict):
    cardId: str
    status: Literal["pending", "awaiting_buyer", "saved", "failed", "removed"]
    setupUrl: Annotated[str | None, Field(description="Send the buyer there while the card is `awaiting_buyer`.")]
    brand: str | None
    last4: str | None
    expires: Annotated[str | None, Field(description="As 2031-04.")]
    cardToken: Annotated[str | None, Field(description="While the card is `saved`. An order or an entry takes it.")]


class CardPage(TypedDict):
    items: list[CardDocument]
    nextCursor: str | None


class CardWait(WaitQuery):
    until: Annotated[Literal["final"] | None, Field(description="Wait until it is saved or has failed.")] = None


class CardFilter(Filter):
    cursor: Annotated[int | None, Field(ge=0, lt=2**31, description="The `nextCursor` of the page before.")] = None


def document_of(card: Card) -> CardDocument:
    card_id = str(card.pk)
    token = card_tokens.issue(card.user_id, card_id, card.fingerprint or card_id)
    return {
        "cardId": card_id,
        "status": card.status,  # type: ignore[typeddict-item]
        "setupUrl": card.url if card.status == CardStatus.AWAITING_BUYER else None,
        "brand": card.brand,
        "last4": card.last4,
        "expires": card.expires,
        "cardToken": token if card.status == CardStatus.SAVED else None,
    }


@reconnecting(PAYMENTS)
def read_cards(ids: Collection[str], except_statuses: Sequence[str] = ()) -> dict[str, Card]:
    return {str(card.pk): card for card in Card.objects.filter(pk__in=ids).exclude(status__in=except_statuses)}


def load_cards(ids: Sequence[str]) -> list[Card | Refusal]:
    cards = read_cards(ids)
    return [cards.get(card_id) or saved.not_found() for card_id in ids]


@reconnecting(PAYMENTS)
def page_of(user_id: str, start: int) -> CardPage:
    found = list(Card.objects.filter(user_id=user_id).order_by("-created_at")[start : start + PAGE_SIZE + 1])
    cursor = str(start + PAGE_SIZE) if len(found) > PAGE_SIZE else None
    return {"items": [document_of(card) for card in found[:PAGE_SIZE]], "nextCursor": cursor}


_cards: Batcher[str, Card] = Batcher(load_cards, settings.INTAKE_QUEUE_SIZE)
_HELD: dict[str | None, Sequence[str]] = {None: [CardStatus.PENDING], "final": UNFINISHED}
_WATCHERS = {until: Watcher[str, Card](partial(read_cards, except_statuses=held)) for until, held in _HELD.items()}
_OF_ONE_CARD = [Code.INVALID_STATE, Code.CARD_NOT_FOUND]


@routes.post("/api/users/{id:path}/cards", Access.TOKEN, status=202, codes=[Code.INVALID_STATE])
async def save_card(caller: Caller, id: UserIdText) -> CardDocument:
    """Asks the provider for a page on which the buyer saves a card. While one is unfinished, the answer is that one."""
    return document_of(await _threads_for(caller, id).run(saved.begin, id))


@routes.get("/api/users/{id:path}/cards", Access.TOKEN, codes=[Code.INVALID_STATE])
async def list_cards(caller: Caller, id: UserIdText, query: CardFilter) -> CardPage:
    """The buyer's cards, whatever their status. Newest first, 100 to a page."""
    return await _threads_for(caller, id).run(page_of, id, query.cursor or 0)


@routes.post("/api/users/{id:path}/cards/{cardId}/remove", Access.TOKEN, status=202, codes=_OF_ONE_CARD)
async def remove_card(caller: Caller, id: UserIdText, cardId: str) -> CardDocument | Refusal:
    """For good. An order or an entry that names the card is declined, and can still be paid on a page."""
    removed = await _threads_for(caller, id).run(saved.remove, id, uuid_in(cardId, saved.not_found))
    return document_of(removed[0]) if removed else saved.not_found()


@routes.get("/api/users/{id:path}/cards/{cardId}", Access.TOKEN, codes=_OF_ONE_CARD)
async def read_card(
    request: Request, caller: Caller, id: UserIdText, cardId: str, query: CardWait
) -> CardDocument | Refusal:
    """With `wait`, holds the request while the card is pending, then answers as it stands."""
    _admit(caller, id)
    card_id = uuid_in(cardId, saved.not_found)
    card = await _cards.submit(card_id, caller.is_shop)
    if isinstance(card, Card) and card.user_id == id and query.wait and card.status in _HELD[query.until]:
        moved_on = await _WATCHERS[query.until].wait(card_id, query.wait, request)
        card = moved_on or await _cards.submit(card_id, caller.is_shop)
    if isinstance(card, Refusal):
        return card
    return document_of(card) if card.user_id == id else saved.not_found()


def _admit(caller: Caller, user_id: str) -> None:
    caller.acting_for(user_id)
    if reason := card_tokens.why_no_saved_cards():
        raise Refusal(Code.INVALID_STATE, reason)


def _threads_for(caller: Caller, user_id: str) -> Threads:
    _admit(caller, user_id)
    return SHOP_THREADS if caller.is_shop else _BUYER_THREADS
