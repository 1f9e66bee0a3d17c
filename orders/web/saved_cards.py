"""The saved card that an order or an entry may bring."""

from typing import Annotated

from pydantic import Field

from common import card_tokens
from common.refusals import Code, Refusal
from common.values import Name

CardToken = Annotated[Name | None, Field(description="Of one of the buyer's saved cards, which is then charged.")]


def card_of(token: str, user_id: str) -> card_tokens.Card:
    if reason := card_tokens.why_no_saved_cards():
        raise Refusal(Code.INVALID_REQUEST, f"cardToken: {reason}")
    return card_tokens.read(token, user_id)
