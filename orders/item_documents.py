"""Items as the API shows them."""

from datetime import datetime
from typing import Annotated, Literal, cast

from django.conf import settings
from django.utils import timezone
from pydantic import Field
from typing_extensions import TypedDict

from common.values import MoneyText
from orders.models import Goods

LineName = Literal["raffle", "waitlist"]


class ItemDocument(TypedDict):
    id: Annotated[int, Field(examples=[1])]
    name: Annotated[str, Field(examples=["Coffee grinder"])]
    price: MoneyText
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
    drawCommitment: Annotated[str | None, Field(description="Hex SHA-256 of a raffle's seed, known from the start.")]
    drawSeed: Annotated[str | None, Field(description="Null before the draw.")]
    serverTime: Annotated[datetime, Field(description="Count down by this, not by the buyer's clock.")]


def item_document(item: Goods) -> ItemDocument:
    return {
        "id": item.id,
        "name": item.name,
        "price": f"{item.price:.2f}",
        "currency": settings.CURRENCY,
        "stock": item.stock,
        "frozenStock": item.frozen_stock,
        "sold": item.sold,
        "limitPerUser": item.limit_per_user,
        "maxUnpaidOrders": item.max_unpaid_orders,
        "startsAt": item.starts_at,
        "endsAt": item.ends_at,
        "paused": item.paused,
        "listed": item.listed,
        "dropId": item.drop_id,
        "line": cast(LineName | None, item.line),
        "waiting": item.waiting,
        "drawCommitment": item.draw_commitment,
        "drawSeed": item.draw_seed,
        "serverTime": timezone.now(),
    }
