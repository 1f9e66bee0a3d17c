"""Buyers on the stand-in provider's pages."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from sandbox.load import shop
from sandbox.load.client import Target
from sandbox.stripe_stand_in import StandIn
from sandbox.stripe_stand_in.store import ApiError

LOOK_SECONDS = 0.2


def pay(stand_in: StandIn, payment_url: str | None, *, even_if_expired: bool = False) -> str | None:
    """The provider's id of the payment, or None if it was too late."""
    with suppress(ApiError):
        return stand_in.account.pay((payment_url or "").rpartition("/")[2], even_if_expired=even_if_expired)
    return None


async def keep_paying(target: Target, stand_in: StandIn, will_pay: Callable[[dict[str, Any]], bool]) -> NoReturn:
    """Pay for each chosen order that reaches the checkout, until cancelled. The buyers of the others walk away."""
    while True:
        for order in await shop.list_all(target, "/api/orders", status="awaiting_buyer"):
            if will_pay(order):
                pay(stand_in, order["paymentUrl"])
        await asyncio.sleep(LOOK_SECONDS)
