from uuid import uuid4

import pytest

from common import card_tokens
from common.refusals import Refusal
from payments.providers.base import Provider

CARD = str(uuid4())


class PagesOnly(Provider):
    pass


class Saving(Provider):
    save_card = prepare_charge = charge = remove_card = print


def test_a_token_names_its_card_and_hides_a_fingerprint_that_buyers_share():
    tokens = {user: card_tokens.issue(user, CARD, "Xt5EWLLDS7FJjR1c") for user in ("ann", "bøb")}
    anns, bobs = (card_tokens.read(token, user) for user, token in tokens.items())
    other = card_tokens.read(card_tokens.issue("ann", CARD, "another"), "ann")
    assert anns.id == CARD
    assert anns.fingerprint_hash == bobs.fingerprint_hash != other.fingerprint_hash
    assert "Xt5EWLLDS7FJjR1c" not in tokens["ann"]


def test_a_token_that_was_changed_or_is_anothers_is_refused(settings):
    token = card_tokens.issue("ann", CARD, "print")
    changed = [token[:at] + "x" + token[at + 1 :] for at in range(len(token))]
    for wrong in [card_tokens.issue("bob", CARD, "print"), "", "..", "é", token + ".", *changed]:
        with pytest.raises(Refusal, match="cardToken: is not"):
            card_tokens.read(wrong, "ann")
    settings.SECRET_KEY = "the key of another deployment"
    with pytest.raises(Refusal):
        card_tokens.read(token, "ann")


def test_a_deployment_says_why_it_cannot_save_cards(settings):
    def why(provider):
        settings.PAYMENT_PROVIDER = provider
        return card_tokens.why_no_saved_cards()

    assert "pay from balances" in why("balance")
    assert "no method `save_card`" in why(f"{__name__}.PagesOnly")
    assert (why("stripe"), why(f"{__name__}.Saving")) == (None, None)
