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


def item_document(item: Goods) -> ItemDocument:
    return {
        "id": item.id,
        "name": item.name,
        "sku": item.sku,
        "price": f"{item.price:.2f}",
        "shipping": None if item.shipping is None else f"{item.shipping:.2f}",
        "payWithinSeconds": item.pay_within_seconds,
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
        "calledOff": item.is_called_off,
        "drawRule": cast(DrawRuleName, item.draw_rule) if item.secret_seed else None,
        "drawCommitment": item.draw_commitment,
        "entriesHash": item.entries_hash,
        "drawRound": item.draw_round,
        "drawBeacon": item.draw_beacon,
        "drawSeed": item.draw_seed,
        "serverTime": timezone.now(),
    }
