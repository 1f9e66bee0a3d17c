"""What requests for orders and for entries share: a buyer, a saved card, and terms that only the shop may give."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field

from common import card_tokens, currency, limits
from common.refusals import Code, Refusal
from common.values import Name, Shipping
from common.web import rate_limit
from common.web.tokens import Caller

Quantity = Annotated[int, Field(ge=1, le=limits.MAX_QUANTITY, description="1 if omitted.")]
CardToken = Annotated[Name | None, Field(description="Of one of the buyer's saved cards, which is then charged.")]
OwnPrice = Annotated[Shipping | None, Field(description="Of one unit, in place of the item's. Needs the service key.")]
OwnShipping = Annotated[Shipping | None, Field(description="In place of the items' own. Needs the service key.")]


def admit_buyer(caller: Caller, named: str | None) -> str:
    """Returns whom the request is for, and counts it against their rate, as routing has done for a buyer's own."""
    if (user_id := caller.acting_for(named)) is None:
        raise Refusal(Code.INVALID_REQUEST, "userId: Field required")
    if caller.is_shop:
        rate_limit.count_request(user_id)
    return user_id


def card_of(token: str, user_id: str) -> card_tokens.Card:
    if reason := card_tokens.why_no_saved_cards():
        raise Refusal(Code.INVALID_REQUEST, f"cardToken: {reason}")
    return card_tokens.read(token, user_id)


def require_shop(by_shop: bool, field: str) -> None:
    if not by_shop:
        raise Refusal(Code.FORBIDDEN, f"{field}: only the service key may give it")


def own_amount(amount: Decimal | None, by_shop: bool, field: str) -> Decimal | None:
    if amount is not None:
        require_shop(by_shop, field)
        currency.require_whole_units(amount, field)
    return amount
