"""The token that stands for a saved card. Payments gives it out, and orders checks it without asking payments."""

import hmac
from typing import NamedTuple

from django.conf import settings
from django.utils.module_loading import import_string

from common.refusals import Code, Refusal

HASH_BYTES = 16


class Card(NamedTuple):
    id: str
    fingerprint_hash: str  # The same for every buyer who saves this card.


def issue(user_id: str, card_id: str, fingerprint: str) -> str:
    card = f"{card_id}.{keyed_hash('card fingerprint', fingerprint)}"
    return f"{card}.{keyed_hash('card token', card, user_id)}"


def read(token: str, user_id: str) -> Card:
    """Refuses a token that `issue` did not make for this buyer. Only payments knows if the card was removed since."""
    card, _, signature = token.rpartition(".")
    if not (token.isascii() and hmac.compare_digest(signature, keyed_hash("card token", card, user_id))):
        raise Refusal(Code.INVALID_REQUEST, "cardToken: is not the token of one of this buyer's cards")
    return Card(*card.split("."))


def keyed_hash(*parts: str) -> str:
    """Without SECRET_KEY, nobody can make one, or test a guess against it. No part may hold a line break."""
    return hmac.digest(settings.SECRET_KEY.encode(), "\n".join(parts).encode(), "sha256")[:HASH_BYTES].hex()


def why_no_saved_cards() -> str | None:
    """None if this deployment can save cards."""
    name = settings.PAYMENT_PROVIDER
    if name == "balance":
        return "Cards cannot be saved, because buyers here pay from balances or through an outside payment service."
    if name != "stripe" and not _has_own_save_card(import_string(name)):
        return "Cards cannot be saved, because the payment provider has no method `save_card`."
    return None


def _has_own_save_card(provider: type) -> bool:
    return any("save_card" in vars(kind) for kind in provider.__mro__ if kind.__module__ != "payments.providers.base")
