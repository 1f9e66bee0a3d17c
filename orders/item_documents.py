"""Items as the API shows them."""

from datetime import datetime
from typing import Annotated

from django.conf import settings
from pydantic import Field
from typing_extensions import TypedDict

from common.values import MoneyText
from orders.models import Goods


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
    }
