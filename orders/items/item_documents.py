"""Items as the API shows them."""

from datetime import datetime
from typing import Annotated, Any, Literal, cast

from django.conf import settings
from django.utils import timezone
from pydantic import Field
from pydantic.alias_generators import to_snake
from typing_extensions import TypedDict

from common.values import MoneyText
from orders.models import Drop, Goods

LineName = Literal["raffle", "waitlist"]
DrawRuleName = Literal["unsealed", "sealed", "beacon"]


class TermsDocument(TypedDict):
    """The terms that a drop can give its items, but for the price."""

    shipping: Annotated[MoneyText | None, Field(description="Null if nothing ships.")]
    payWithinSeconds: Annotated[int | None, Field(description="Null takes the shop's setting.")]
    maxUnpaidOrders: int | None
    startsAt: datetime | None
    endsAt: datetime | None
    paused: bool
    listed: bool
    line: LineName | None
    requiresCard: bool


class DropTermsDocument(TermsDocument):
    price: MoneyText | None


class ItemDocument(TermsDocument):
    id: Annotated[int, Field(examples=[1])]
    name: Annotated[str, Field(examples=["Coffee grinder"])]
    sku: str | None
    price: MoneyText
    currency: str | None
    stock: int
    frozenStock: int
    sold: int
    limitPerUser: int | None
    dropId: int | None
    waiting: Annotated[int, Field(description="Entries that wait in its line.")]
    calledOff: Annotated[bool, Field(description="A raffle that was ended before its start. It has no draw.")]
    drawRule: Annotated[DrawRuleName | None, Field(description="What decides a raffle's order, known from the start.")]
    drawCommitment: Annotated[str | None, Field(description="Hex SHA-256 of a raffle's seed, known from the start.")]
    entriesHash: Annotated[str | None, Field(description="Hex SHA-256 of the list of entries, once they have closed.")]
    drawRound: Annotated[int | None, Field(description="The drand round that the draw waits for, if it uses one.")]
    drawBeacon: Annotated[str | None, Field(description="That round's signature, in hex. Null before the draw.")]
    drawSeed: Annotated[str | None, Field(description="Null before the draw.")]
    serverTime: Annotated[datetime, Field(description="Count down by this, not by the buyer's clock.")]


_OF_AN_ITEM = {name: to_snake(name) for name in ("id", "name", *ItemDocument.__annotations__)}
_OF_A_DROP = {name: to_snake(name) for name in DropTermsDocument.__annotations__}


def item_document(item: Goods) -> ItemDocument:
    own = {
        "currency": settings.CURRENCY,
        "calledOff": item.is_called_off,
        "drawRule": item.draw_rule if item.secret_seed else None,
        "serverTime": timezone.now(),
    }
    return cast(ItemDocument, _document(item, _OF_AN_ITEM, own))


def terms_document(drop: Drop) -> DropTermsDocument:
    return cast(DropTermsDocument, _document(drop, _OF_A_DROP, {}))


def _document(row: Goods | Drop, attributes: dict[str, str], own: dict[str, Any]) -> dict[str, Any]:
    """A field that is not in `own` is the row's attribute of the same name, as `frozenStock` is `frozen_stock`."""
    amounts = {"price": row.price, "shipping": row.shipping}
    own = own | {name: None if amount is None else f"{amount:.2f}" for name, amount in amounts.items()}
    return {name: own[name] if name in own else getattr(row, same) for name, same in attributes.items()}
