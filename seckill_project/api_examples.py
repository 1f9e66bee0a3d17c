"""The OpenAPI document's examples, which tell of one order.

The docs page sends them as they stand, so they name an item and a buyer that no shop has, and the item is unlisted.
"""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from django.conf import settings

from orders.documents import OrderDocument, time_text
from orders.items.item_documents import item_document
from orders.line.documents import EntryDocument
from orders.models import Goods

_ORDER_SN = "019b5683-2f00-7000-8d41-6c1f0a52be97"
_ITEM_ID = 9_000_000_000_000_001
_PRICE = Decimal("89.90")
_BUYER = "api-docs-example"
_TERMS = {"name": "API docs example", "price": "89.90", "stock": 250, "limitPerUser": 2, "listed": False}
_NOW = datetime(2025, 12, 25, 17, 16, 36, 480_000, UTC)
_GOODS = Goods(
    _ITEM_ID, name="API docs example", sku="GRINDER-1", price=_PRICE, stock=250, limit_per_user=2, listed=False
)
_ITEM = {**item_document(_GOODS), "serverTime": _NOW, "currency": "EUR"}
_NEW_ORDER = {"userId": _BUYER, "goodsId": _ITEM_ID, "quantity": 1, "reference": "cart-1042"}
_ORDER = {
    **dict.fromkeys(OrderDocument.__annotations__),
    "orderSn": _ORDER_SN,
    **_NEW_ORDER,
    "amount": "89.90",
    "status": "pending",
    "createdAt": time_text(_NOW),
    "refundedAmount": "0.00",
    "refundPending": "0.00",
    "refundOwed": "0.00",
    "disputed": False,
    "currency": "EUR",
    "lineItems": [{"goodsId": _ITEM_ID, "sku": _GOODS.sku, "quantity": 1, "price": "89.90", "returned": 0}],
    "metadata": {},
    "version": 1,
    "netAmount": "0.00",
}
_NEW_ADJUSTMENT = {"refund": "10.00", "note": "Scratched lid"}
_ADJUSTMENT: dict[str, object] = {
    "orderSn": _ORDER_SN,
    "number": 1,
    **_NEW_ADJUSTMENT,
    "paidOutside": False,
    "returns": [],
    "corrected": [],
    "refundStatus": "pending",
    "failureReason": None,
    "createdAt": "2025-12-29T09:41:07.112000+00:00",
}
_REFUND = {
    "amount": "10.00",
    "status": "pending",
    "reason": None,
    "source": "shop",
    "adjustment": 1,
    "createdAt": _ADJUSTMENT["createdAt"],
}
_ENTRY_ID = "019b5683-1a40-7000-8b07-3e52c9d6f410"
_NEW_ENTRY = {"userId": _BUYER, "goodsId": _ITEM_ID, "quantity": 1}
_ENTRY = {
    **dict.fromkeys(EntryDocument.__annotations__),
    "entryId": _ENTRY_ID,
    **_NEW_ENTRY,
    "price": "89.90",
    "metadata": {},
    "status": "waiting",
    "position": 412,
    "ahead": 37,
    "barred": False,
    "version": 1,
    "createdAt": "2025-12-25T17:16:31.168000+00:00",
}
_CARD_ID = "6f1c0b9e-52d4-4a7b-9c38-0e4d7a21b5f3"
_CARD = {
    "cardId": _CARD_ID,
    "status": "saved",
    "setupUrl": None,
    "brand": "visa",
    "last4": "4242",
    "expires": "2031-04",
    "cardToken": f"{_CARD_ID}.3f9a1c7e5b2d48069e7c1a5f3b8d2c64.b71e04c9d2a65f38e1907c4b6a3d5f82",
}
_DROP_TERMS = {"name": "API docs example", "limitPerUser": 1}

_BY_SCHEMA = {
    "NewOrder": _NEW_ORDER,
    "OrderDocument": _ORDER,
    "OrderPage": {"items": [_ORDER], "nextCursor": None},
    "Refund": {"restock": False},
    "RefundPage": {"items": [_REFUND], "nextCursor": None},
    "NewAdjustment": _NEW_ADJUSTMENT,
    "AdjustmentDocument": _ADJUSTMENT,
    "AdjustmentPage": {"items": [_ADJUSTMENT], "nextCursor": None},
    "ItemTerms": _TERMS,
    "ItemDocument": _ITEM,
    "ItemPage": {"items": [_ITEM], "nextCursor": None},
    "Restock": {"quantity": 50},
    "DropTerms": _DROP_TERMS,
    "DropDocument": {"id": _ITEM_ID, **_DROP_TERMS, "items": [{**_ITEM, "listed": True, "dropId": _ITEM_ID}]},
    "NewEntry": _NEW_ENTRY,
    "Cancellation": {"reason": "One entry for each household", "bar": False},
    "EntryDocument": _ENTRY,
    "EntryPage": {"items": [_ENTRY], "nextCursor": None},
    "DrawPage": {"items": [_ENTRY_ID], "nextCursor": None},
    "CardDocument": _CARD,
    "CardPage": {"items": [_CARD], "nextCursor": None},
    "TopUp": {"amount": "100.00"},
    "UserDocument": {"id": _BUYER, "balance": "100.00"},
}
_ID_BY_TAG = {"orders": _ORDER_SN, "goods": _ITEM_ID, "drops": _ITEM_ID, "entries": _ENTRY_ID, "users": _BUYER}


def first_steps() -> list[tuple[str, str, str]]:
    """The calls that lead from an empty shop to a paid order: each one's method, path and purpose."""
    item = ("put", "/api/goods/{id}", "put an item on sale")
    order = ("post", "/api/orders", "order it, and copy the answer's orderSn")
    read = ("get", "/api/orders/{orderSn}")
    if settings.PAYMENT_PROVIDER != "balance":
        return [item, order, (*read, "read the order, pay at its paymentUrl, and read it again")]
    top_up = ("post", "/api/users/{id}/top-ups", "give the buyer a balance")
    return [item, top_up, order, (*read, "read the order, which is now paid")]


def add_to(document: dict[str, Any]) -> None:
    for name, example in _BY_SCHEMA.items():
        document["components"]["schemas"][name]["examples"] = [example]
    for operations in document["paths"].values():
        for operation in operations.values():
            for parameter in operation["parameters"]:
                if parameter["in"] == "path":
                    is_a_card = parameter["name"] == "cardId"
                    parameter["example"] = _CARD_ID if is_a_card else _ID_BY_TAG[operation["tags"][0]]
