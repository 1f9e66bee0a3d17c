"""The token that stands for a saved card. Payments gives it out, and orders checks it without asking payments."""

import functools
import hashlib
import hmac
from typing import NamedTuple

from django.conf import settings
from django.utils.module_loading import import_string

from common.refusals import Code, Refusal

HASH_BYTES = 16
PROVIDER_METHODS = ("save_card", "prepare_charge", "charge", "remove_card")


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
    return hashlib.blake2b("\n".join(parts).encode(), key=_key(settings.SECRET_KEY), digest_size=HASH_BYTES).hexdigest()


def why_no_saved_cards() -> str | None:
    """None if this deployment can save cards."""
    name = settings.PAYMENT_PROVIDER
    if name == "balance":
        return "Cards cannot be saved, because buyers here pay from balances or through an outside payment service."
    if name != "stripe" and (lacking := methods_lacking(import_string(name))):
        return f"Cards cannot be saved, because the payment provider has no method `{lacking[0]}`."
    return None


def methods_lacking(provider: type) -> list[str]:
    """Those that saved cards need, and that it only inherits from `Provider`, which orders may not import."""
    own = {name for kind in provider.__mro__ if kind.__module__ != "payments.providers.base" for name in vars(kind)}
    return [name for name in PROVIDER_METHODS if name not in own]


@functools.cache
def _key(secret: str) -> bytes:
    """BLAKE2 takes a key of at most 64 bytes. It is a MAC by itself, and several times faster than HMAC."""
    return hashlib.blake2b(secret.encode(), person=b"card tokens").digest()
