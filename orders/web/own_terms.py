"""The terms that only the shop may give an order or an entry."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field

from common import currency
from common.refusals import Code, Refusal
from common.values import Shipping

OwnPrice = Annotated[Shipping | None, Field(description="Of one unit, in place of the item's. Needs the service key.")]
OwnShipping = Annotated[Shipping | None, Field(description="In place of the items' own. Needs the service key.")]


def require_shop(by_shop: bool, field: str) -> None:
    if not by_shop:
        raise Refusal(Code.FORBIDDEN, f"{field}: only the service key may give it")


def checked(amount: Decimal | None, by_shop: bool, field: str) -> Decimal | None:
    if amount is not None:
        require_shop(by_shop, field)
        currency.require_whole_units(amount, field)
    return amount
