"""Entering a line, reading one's place in it, and leaving it. Each is batched, since a whole crowd does it."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, NotRequired

from django.conf import settings
from pydantic import ConfigDict, Field, StrictBool, with_config
from typing_extensions import TypedDict

from common import card_tokens, limits
from common.databases import ORDERS, reconnecting
from common.refusals import Code, Refusal
from common.values import GoodsId, Metadata, Name, ShipTo, Text, UserId
from common.web.batcher import Batcher
from common.web.exchange import Request
from common.web.routing import Access, Routes
from common.web.shapes import Body, WaitQuery, uuid_in
from common.web.tokens import Caller
from common.web.watcher import Watcher
from orders import addresses
from orders.line import entering, leaving
from orders.line.documents import EntryDocument, entry_not_found, read_entries
from orders.models.entry import CancelledBy
from orders.web import buying

routes = Routes()

Identities = Annotated[
    list[Name],
    Field(max_length=limits.MAX_IDENTITIES, description="No other buyer may enter with one. Needs the service key."),
]


@with_config(ConfigDict(extra="forbid", strict=True))
class NewEntry(TypedDict):
    goodsId: GoodsId
    userId: NotRequired[Annotated[UserId, Field(description="Required with the service key.")]]
    quantity: NotRequired[buying.Quantity]
    reference: NotRequired[Text | None]
    shipTo: NotRequired[ShipTo | None]
    metadata: NotRequired[Metadata | None]
    price: NotRequired[buying.OwnPrice]
    shipping: NotRequired[buying.OwnShipping]
    cardToken: NotRequired[buying.CardToken]
    identities: NotRequired[Identities | None]


class Cancellation(Body):
    """Only with the service key."""

    reason: Annotated[Text | None, Field(description="The buyer can read it.")] = None
    bar: Annotated[StrictBool, Field(description="The buyer cannot enter this item, or its drop, again.")] = False


@reconnecting(ORDERS)
def load_entries(entry_ids: Sequence[str]) -> list[EntryDocument | Refusal]:
    entries = read_entries(set(entry_ids))
    return [entries.get(entry_id) or entry_not_found() for entry_id in entry_ids]


_entering: Batcher[entering.EntryRequest, EntryDocument] = Batcher(entering.enter, settings.INTAKE_QUEUE_SIZE)
_reading: Batcher[str, EntryDocument] = Batcher(load_entries, settings.INTAKE_QUEUE_SIZE)
_cancelling: Batcher[leaving.Departure, EntryDocument] = Batcher(leaving.cancel_each, settings.INTAKE_QUEUE_SIZE)
_watcher: Watcher[str, EntryDocument] = Watcher(partial(read_entries, waiting_too=False))


@routes.post(
    "/api/entries",
    Access.TOKEN,
    status=202,
    codes=[
        Code.GOODS_NOT_FOUND,
        Code.NO_LINE,
        Code.ALREADY_ENTERED,
        Code.DUPLICATE_ENTRY,
        Code.CARD_REQUIRED,
        Code.INVALID_STATE,
        Code.LIMIT_REACHED,
        Code.SALE_NOT_STARTED,
        Code.SALE_ENDED,
    ],
)
async def make_entry(caller: Caller, key: str | None, body: NewEntry) -> EntryDocument | Refusal:
    """Enters an item's raffle or waiting list. When its turn comes, the entry gets an ordinary order."""
    user_id, by_shop = buying.admit_buyer(caller, body.get("userId")), caller.is_shop
    if not by_shop:
        addresses.require_served_country(body.get("shipTo"))
    shipping = buying.own_amount(body.get("shipping"), by_shop, "shipping")
    price = buying.own_amount(body.get("price"), by_shop, "price")
    card_id, hashes = _card_and_identities(body, user_id, by_shop)
    details = body.get("reference"), body.get("shipTo"), body.get("metadata"), shipping, price, card_id, hashes
    wanted = entering.EntryRequest(body["goodsId"], user_id, body.get("quantity", 1), key, not by_shop, *details)
    return await _entering.submit(wanted, by_shop)


@routes.get("/api/entries/{entryId}", Access.TOKEN, codes=[Code.ENTRY_NOT_FOUND])
async def read_entry(request: Request, caller: Caller, entryId: str, query: WaitQuery) -> EntryDocument:
    """With `wait`, holds the request while the entry is waiting, then answers as it stands."""
    entry = await _own_entry(caller, entryId)
    if query.wait and entry["status"] == "waiting":
        return await _watcher.wait(entry["entryId"], query.wait, request) or await _own_entry(caller, entryId)
    return entry


@routes.post(
    "/api/entries/{entryId}/cancel", Access.TOKEN, status=202, codes=[Code.ENTRY_NOT_FOUND, Code.INVALID_STATE]
)
async def cancel_entry(caller: Caller, entryId: str, body: Cancellation = Cancellation()) -> EntryDocument | Refusal:  # noqa: B008
    """Leaves the line. Once the entry is served, cancel its order instead. It can still be barred then."""
    entry = await _own_entry(caller, entryId)
    if (body.reason or body.bar) and not caller.is_shop:
        return Refusal(Code.FORBIDDEN, "Only the service key may give a reason or bar a buyer.")
    by = CancelledBy.SHOP if caller.is_shop else CancelledBy.BUYER
    departure = leaving.Departure(entry["entryId"], reason=body.reason, cancelled_by=by, barred=body.bar)
    return await _cancelling.submit(departure, caller.is_shop)


def _card_and_identities(body: NewEntry, user_id: str, by_shop: bool) -> tuple[str | None, tuple[str, ...]]:
    hashes: tuple[str, ...] = ()
    if given := body.get("identities"):
        buying.require_shop(by_shop, "identities")
        hashes = tuple({card_tokens.keyed_hash("identity", each) for each in given})
    if not (token := body.get("cardToken")):
        return None, hashes
    card = buying.card_of(token, user_id)
    return card.id, (card.fingerprint_hash, *hashes)


async def _own_entry(caller: Caller, segment: str) -> EntryDocument:
    """A malformed id, and another buyer's, are a 404 like any unknown one."""
    entry = await _reading.submit(uuid_in(segment, entry_not_found), caller.is_shop)
    if isinstance(entry, Refusal):
        raise Refusal(entry.code, entry.detail)  # A copy: a whole batch may share this one.
    if not caller.may_act_for(entry["userId"]):
        raise entry_not_found()
    return entry
