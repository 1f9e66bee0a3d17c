"""The OpenAPI document's examples, which tell of one order."""

from typing import Any

_ORDER_SN = "019b5683-2f00-7000-8d41-6c1f0a52be97"
_TERMS = {"name": "Coffee grinder", "price": "89.90", "stock": 250, "limitPerUser": 2}
_ITEM = {
    "id": 1,
    **_TERMS,
    "frozenStock": 0,
    "sold": 0,
    "maxUnpaidOrders": None,
    "startsAt": None,
    "endsAt": None,
    "paused": False,
}
_NEW_ORDER = {"userId": "u-17", "goodsId": 1, "quantity": 1, "reference": "cart-1042"}
_ORDER = {
    "orderSn": _ORDER_SN,
    **_NEW_ORDER,
    "amount": "89.90",
    "status": "pending",
    "failureReason": None,
    "paymentRef": None,
    "createdAt": "2025-12-25T17:16:36.480000+00:00",
    "closeAt": None,
    "paidAt": None,
    "finishedAt": None,
}

_BY_SCHEMA = {
    "NewOrder": _NEW_ORDER,
    "OrderDocument": _ORDER,
    "OrderPage": {"items": [_ORDER], "nextCursor": None},
    "Refund": {"restock": False},
    "ItemTerms": _TERMS,
    "ItemDocument": _ITEM,
    "ItemPage": {"items": [_ITEM], "nextCursor": None},
    "Restock": {"quantity": 50},
    "TopUp": {"amount": "100.00"},
    "UserDocument": {"id": "u-17", "balance": "100.00"},
}
_ID_BY_TAG = {"orders": _ORDER_SN, "goods": 1, "users": "u-17"}


def add_to(document: dict[str, Any]) -> None:
    for name, example in _BY_SCHEMA.items():
        document["components"]["schemas"][name]["examples"] = [example]
    for operations in document["paths"].values():
        for operation in operations.values():
            for parameter in operation["parameters"]:
                if parameter["in"] == "path":
                    parameter["example"] = _ID_BY_TAG[operation["tags"][0]]
