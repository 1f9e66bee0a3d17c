"""Items as the API shows them."""

from datetime import datetime
from typing import Annotated, Literal, cast

from django.conf import settings
from django.utils import timezone
from pydantic import Field
from pydantic.alias_generators import to_snake
from typing_extensions import TypedDict

from common.values import MoneyText
from orders.models import Goods

LineName = Literal["raffle", "waitlist"]
DrawRuleName = Literal["unsealed", "sealed", "beacon"]


class ItemDocument(TypedDict):
    id: Annotated[int, Field(examples=[1])]
    name: Annotated[str, Field(examples=["Coffee grinder"])]
    sku: str | None
    price: MoneyText
    shipping: Annotated[MoneyText | None, Field(description="Null if nothing ships.")]
    payWithinSeconds: Annotated[int | None, Field(description="Null takes the shop's setting.")]
    currency: str | None
    stock: int
    frozenStock: int
    sold: int
    limitPerUser: int | None
    maxUnpaidOrders: int | None
    startsAt: datetime | None
    endsAt: datetime | None
    paused: bool
    listed: bool
    dropId: int | None
    line: LineName | None
    waiting: Annotated[int, Field(description="Entries that wait in its line.")]
    calledOff: Annotated[bool, Field(description="A raffle that was ended before its start. It has no draw.")]
    drawRule: Annotated[DrawRuleName | None, Field(description="What decides a raffle's order, known from the start.")]
    drawCommitment: Annotated[str | None, Field(description="Hex SHA-256 of a raffle's seed, known from the start.")]
    entriesHash: Annotated[str | None, Field(description="Hex SHA-256 of the list of entries, once they have closed.")]
    drawRound: Annotated[int | None, Field(description="The drand round that the draw waits for, if it uses one.")]
    drawBeacon: Annotated[str | None, Field(description="That round's signature, in hex. Null before the draw.")]
    drawSeed: Annotated[str | None, Field(description="Null before the draw.")]
    serverTime: Annotated[datetime, Field(description="Count down by this, not by the buyer's clock.")]


_ATTRIBUTES = {name: to_snake(name) for name in ItemDocument.__annotations__}


def item_document(item: Goods) -> ItemDocument:
    """A field that is not named here is the item's attribute of the same name, as `frozenStock` is `frozen_stock`."""
    own = {
        "price": f"{item.price:.2f}",
        "shipping": None if item.shipping is None else f"{item.shipping:.2f}",
        "currency": settings.CURRENCY,
        "calledOff": item.is_called_off,
        "drawRule": item.draw_rule if item.secret_seed else None,
        "serverTime": timezone.now(),
    }
    document = {name: own[name] if name in own else getattr(item, same) for name, same in _ATTRIBUTES.items()}
    return cast(ItemDocument, document)
