"""Saved cards, and the PaymentIntents that charge them while their holders are away."""

import hashlib
import re
import time

from sandbox.stripe_stand_in.charges import Charges
from sandbox.stripe_stand_in.store import ApiError, Object, locked, new, shown

# Stripe's test numbers. Any other number with the same last four digits behaves alike, which gives a crowd its cards.
PAYS = "4242424242424242"
DECLINED_LATER = "4000000000000341"
NEEDS_ITS_HOLDER = "4000002760003184"
DECLINED_AT_ONCE = "4000000000000002"
DECLINES = {
    DECLINED_LATER[-4:]: {"code": "card_declined", "decline_code": "generic_decline"},
    NEEDS_ITS_HOLDER[-4:]: {"code": "authentication_required", "decline_code": "authentication_required"},
}
TEST_METHODS = {"pm_card_visa": PAYS}  # Each use makes a new PaymentMethod, of no customer.
DETACHED = "This PaymentMethod was detached from a Customer, and may not be used again."


class Cards(Charges):
    slow_banks = False  # A confirmed intent stays `processing` until `finish_processing`.

    @locked
    def create_intent(self, parameters: Object) -> Object:
        amount, method_id = int(parameters["amount"]), parameters["payment_method"]
        self._require_chargeable(amount, parameters["currency"])
        if method_id in TEST_METHODS:
            method_id = self._new_card(TEST_METHODS[method_id], None)["id"]
        self._require_usable(method_id, parameters.get("customer"))
        intent = new("payment_intent", "pi") | {
            "amount": amount,
            **{name: parameters.get(name) for name in ("currency", "customer", "description")},
            "metadata": parameters.get("metadata", {}),
            "payment_method": method_id,
            "latest_charge": None,
            "last_payment_error": None,
            "_off_session": True,
        }
        return self._change(intent, "payment_intent.created", status="requires_confirmation")

    @locked
    def confirm(self, intent_id: str) -> Object:
        """Off session, so a bank that wants to see the holder declines."""
        intent = self._intent_that_is(intent_id, "requires_confirmation")
        self._require_usable(intent["payment_method"], intent["customer"])
        if self.slow_banks:
            return self._change(intent, "payment_intent.processing", status="processing")
        if error := self._ask_the_bank(intent)["last_payment_error"]:
            raise ApiError(402, **error, payment_intent=shown(intent))
        return intent

    @locked
    def finish_processing(self, intent_id: str) -> None:
        self._ask_the_bank(self._intent_that_is(intent_id, "processing"))

    @locked
    def cancel(self, intent_id: str) -> Object:
        intent = self._intent_that_is(intent_id, "requires_confirmation", "requires_payment_method")
        return self._change(intent, "payment_intent.canceled", status="canceled", last_payment_error=None)

    @locked
    def detach(self, method_id: str) -> Object:
        method = self.get("payment_method", method_id)
        if not method["customer"]:
            raise ApiError(400, "The payment method is not attached to a customer.")
        return self._change(method, "payment_method.detached", customer=None, _detached=True)

    @locked
    def add_card(self, number: str) -> tuple[str, str]:
        """As if it had been saved long ago. Returns the ids of the PaymentMethod and of its customer."""
        customer = self._store(new("customer", "cus"))["id"]
        return self._new_card(number, customer)["id"], customer

    @locked
    def chargeable_cards(self) -> list[Object]:
        return [each for each in self.objects["payment_method"].values() if each["customer"]]

    def _new_card(self, number: str, customer_id: str | None) -> Object:
        card = {
            "brand": "mastercard" if number.startswith("5") else "visa",
            "last4": number[-4:],
            "exp_month": 4,
            "exp_year": time.gmtime().tm_year + 4,
            "fingerprint": hashlib.sha256(number.encode()).hexdigest()[:16],
        }
        return self._store(new("payment_method", "pm") | {"type": "card", "card": card, "customer": customer_id})

    def _ask_the_bank(self, intent: Object) -> Object:
        if not (codes := DECLINES.get(self.get("payment_method", intent["payment_method"])["card"]["last4"])):
            return self._take_money(intent)
        error = {"type": "card_error", "message": "Your card was declined.", **codes}
        failed = {"status": "requires_payment_method", "payment_method": None, "last_payment_error": error}
        return self._change(intent, "payment_intent.payment_failed", **failed)

    def _require_usable(self, method_id: str, customer_id: str | None) -> None:
        method = self.get("payment_method", method_id)
        if method.get("_detached"):
            raise ApiError(400, DETACHED)
        if method["customer"] != customer_id:
            raise ApiError(400, "The PaymentMethod does not belong to the Customer that you supplied.")

    def _intent_that_is(self, intent_id: str, *statuses: str) -> Object:
        intent = self.get("payment_intent", intent_id)
        if intent["status"] not in statuses:
            message = f"That cannot be done to this PaymentIntent, because it has a status of {intent['status']}."
            raise ApiError(400, message, "payment_intent_unexpected_state", payment_intent=shown(intent))
        return intent


def card_number(text: str) -> str:
    """As a page takes it."""
    if not re.fullmatch("[0-9]{16}", number := text.replace(" ", "")):
        raise ApiError(400, "A card number has 16 digits.")
    if number.endswith(DECLINED_AT_ONCE[-4:]):
        raise ApiError(402, "Your card was declined.")
    return number
