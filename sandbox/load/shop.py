"""What a shop's back end does around a sale, over the API."""

import time
import uuid
from collections.abc import Iterable
from contextlib import closing
from decimal import Decimal
from typing import Any
from urllib.parse import quote, urlencode

from django.core.management.base import CommandError

from sandbox.load.client import Connection, Target, share_out

CALL_SECONDS = 60.0
TOP_UP_CONNECTIONS = 8
READ_CONNECTIONS = 64


class ApiError(CommandError):
    """The API refused a call, or never answered it. The message is one line."""


class Complaint(Exception):
    """A buyer got an answer that was wrong in itself, or none."""


async def call(target: Target, method: str, path: str, body: Any = None, key: str = "") -> dict[str, Any]:
    """One call that must succeed. It is retried, and applies once."""
    with closing(Connection(target)) as connection:
        return await _call(connection, method, path, body, time.monotonic() + CALL_SECONDS, key)


async def open_item(
    target: Target, goods_id: int, *, name: str, price: Decimal, stock: int, **fields: Any
) -> dict[str, Any]:
    """`fields` are the item's optional ones, named as in the API."""
    body = {"name": name, "price": str(price), "stock": stock, **fields}
    return await call(target, "PUT", f"/api/goods/{goods_id}", body)


async def read_item(target: Target, goods_id: int) -> dict[str, Any]:
    return await call(target, "GET", f"/api/goods/{goods_id}")


async def top_up(target: Target, amounts: Iterable[tuple[str, Decimal]], *, seconds: float) -> None:
    """Give each user id its amount, all within `seconds`."""
    deadline = time.monotonic() + seconds

    async def credit(connection: Connection, entry: tuple[str, Decimal]) -> None:
        user_id, amount = entry
        path = f"/api/users/{quote(user_id, safe='')}/top-ups"
        await _call(connection, "POST", path, {"amount": str(amount)}, deadline)

    await share_out(amounts, credit, [target], TOP_UP_CONNECTIONS)


async def read_orders(target: Target, order_sns: Iterable[str], *, seconds: float) -> list[dict[str, Any]]:
    """The orders as they stand, in no particular order. One that is missing is an `ApiError`."""
    deadline = time.monotonic() + seconds
    orders = []

    async def read(connection: Connection, order_sn: str) -> None:
        orders.append(await _call(connection, "GET", f"/api/orders/{order_sn}", None, deadline))

    await share_out(order_sns, read, [target], READ_CONNECTIONS)
    return orders


async def list_all(target: Target, path: str, **filters: object) -> list[dict[str, Any]]:
    """Every page of a list."""
    found: list[dict[str, Any]] = []
    cursor: str | None = ""
    with closing(Connection(target)) as connection:
        while cursor is not None:
            query = urlencode({**filters, "cursor": cursor})
            page = await _call(connection, "GET", f"{path}?{query}", None, time.monotonic() + CALL_SECONDS)
            found += page["items"]
            cursor = page["nextCursor"]
    return found


async def _call(
    connection: Connection, method: str, path: str, body: Any, deadline: float, key: str = ""
) -> dict[str, Any]:
    key = key or (uuid.uuid4().hex if method == "POST" else "")
    exchange = await connection.send_until_answered(connection.target.encode(method, path, body, key=key), deadline)
    if exchange.reply is None:
        raise ApiError(f"{method} {path} got no answer: {exchange.trouble or 'time ran out'}")
    document = exchange.reply.json()
    if exchange.reply.status >= 300:
        cause = " ".join(str(document.get("detail") or document.get("code", "")).split())
        raise ApiError(f"{method} {path} answered {exchange.reply.status} {cause}".strip())
    return document
