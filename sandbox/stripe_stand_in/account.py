"""A whole Stripe account: its hosted pages, on top of its cards, charges and balance."""

import time
from collections import defaultdict

from sandbox.stripe_stand_in.cards import PAYS, Cards, card_number
from sandbox.stripe_stand_in.store import ApiError, Object, locked, new

SHORTEST_LIFE, LONGEST_LIFE = 30 * 60, 24 * 3600
MOST_LINE_ITEMS = 100
LONGEST_CUSTOM_TEXT = 1200
WALLET_CURRENCIES = {
    "alipay": "aud cad cny eur gbp hkd jpy myr nzd sgd usd",
    "wechat_pay": "aud cad chf cny dkk eur gbp hkd jpy nok sek sgd usd",
}
LOCAL_RATES = {"usd": 1.0, "eur": 0.91, "gbp": 0.78}  # The currencies that a buyer may choose, for a dollar.
CONVERSION_MARKUP = 1.04  # The buyer pays for the conversion.
ADDRESS_FIELDS = ("line1", "line2", "postal_code", "city", "state", "country")
REQUIRED_FIELDS = ("name", "email", "line1", "city")
# For a script that pays without filling in the page.
TEST_BUYER = {"name": "Test Buyer", "email": "buyer@example.com", "line1": "1 Test Street", "city": "Test City"}


class Account(Cards):
    payment_methods = frozenset({"card", *WALLET_CURRENCIES})  # Those that are turned on in the dashboard.

    @locked
    def get(self, kind: str, id: str) -> Object:
        found = super().get(kind, id)
        if kind == "checkout.session" and found["status"] == "open" and found["expires_at"] <= time.time():
            self._change(found, "checkout.session.expired", status="expired", url=None)
        return found

    @locked
    def create_session(self, parameters: Object) -> Object:
        session = new("checkout.session", "cs_test")
        expires_at = int(parameters.get("expires_at", session["created"] + LONGEST_LIFE))
        if not SHORTEST_LIFE <= expires_at - session["created"] <= LONGEST_LIFE:
            raise ApiError(400, "expires_at must be from 30 minutes to 24 hours after the session is created.")
        session |= {"payment": self._to_pay, "setup": _to_save_a_card}[parameters["mode"]](parameters)
        session |= {
            "status": "open",
            "expires_at": expires_at,
            "url": f"{self._url}/pay/{session['id']}",
            "metadata": parameters.get("metadata", {}),
            "payment_method_types": self._methods(parameters, session["currency"]),
            **{name: parameters.get(name) for name in ("mode", "client_reference_id", "success_url", "cancel_url")},
            **dict.fromkeys(
                ("payment_intent", "setup_intent", "customer", "collected_information", "customer_details")
            ),
        }
        return self._store(session)

    @locked
    def expire(self, session_id: str) -> Object:
        session = self._open_session(session_id)
        return self._change(session, "checkout.session.expired", status="expired", url=None)

    @locked
    def pay(
        self, /, session_id: str, form: Object | None = None, *, even_if_expired: bool = False, **wrong: object
    ) -> str:
        """Returns the PaymentIntent's id. The keywords make it misbehave, as Stripe says that it does not.

        `form` has the buyer's name, email and ADDRESS_FIELDS, and may choose a `method` and a `currency`.
        """
        session = self.get("checkout.session", session_id) if even_if_expired else self._open_session(session_id)
        form, methods = form or TEST_BUYER, session.get("payment_method_types", ["card"])
        if (method := form.get("method") or methods[0]) not in methods:
            raise ApiError(400, "The page does not offer that way to pay.")
        presented = _presented(session, form.get("currency"))
        session |= _collected(session, form) | presented | wrong
        intent = new("payment_intent", "pi") | {"amount": session["amount_total"], "currency": session["currency"]}
        self._take_money(intent | presented | {"metadata": session.get("_intent_metadata", {})}, method)
        paid = {"status": "complete", "payment_status": "paid", "payment_intent": intent["id"], "url": None}
        self._change(session, "checkout.session.completed", **paid)
        return str(intent["id"])

    @locked
    def save_card(self, session_id: str, number: str = PAYS) -> str:
        """Finish a setup page. Returns the PaymentMethod's id."""
        session, number = self._open_session(session_id), card_number(number)
        customer = self._store(new("customer", "cus"))["id"] if session["customer_creation"] == "always" else None
        method = self._new_card(number, customer)["id"]
        setup = new("setup_intent", "seti") | {"customer": customer, "payment_method": method, "usage": "off_session"}
        self._change(setup, "setup_intent.succeeded", status="succeeded")
        saved = {"status": "complete", "setup_intent": setup["id"], "customer": customer, "url": None}
        self._change(session, "checkout.session.completed", **saved)
        return str(method)

    @locked
    def orders_by_payment(self) -> dict[str, str]:
        """The order number of each PaymentIntent that took money, oldest first."""
        pages = {
            each["payment_intent"]: each["client_reference_id"] for each in self.objects["checkout.session"].values()
        }
        return {
            id: pages[id] if id in pages else intent["metadata"].get("seckill_order", id)
            for id, intent in self.objects["payment_intent"].items()
            if id in pages or (intent.get("_off_session") and intent["status"] == "succeeded")
        }

    @locked
    def held(self) -> dict[str, int]:
        """The money in the account, by order number and before fees. Orders with none are left out."""
        held: dict[str, int] = defaultdict(int)
        for intent_id, order_sn in self.orders_by_payment().items():
            held[order_sn] += self._kept(intent_id)
        return {order_sn: amount for order_sn, amount in held.items() if amount}

    def _open_session(self, session_id: str) -> Object:
        session = self.get("checkout.session", session_id)
        if session["status"] != "open":
            raise ApiError(400, f"This needs an open session, and this one is {session['status']}.")
        return session

    def _to_pay(self, parameters: Object) -> Object:
        lines = [_line_item(line) for line in parameters["line_items"].values()]
        total, [currency] = sum(line["amount_total"] for line in lines), {line["currency"] for line in lines}
        if len(lines) > MOST_LINE_ITEMS:
            raise ApiError(400, f"A session can have at most {MOST_LINE_ITEMS} line items.")
        self._require_chargeable(total, currency)
        countries = parameters.get("shipping_address_collection", {}).get("allowed_countries", {}).values()
        adaptive = is_true(parameters.get("adaptive_pricing", {}).get("enabled"))
        return {
            "payment_status": "unpaid",
            "amount_total": total,
            "currency": currency,
            "line_items": lines,
            "shipping_address_collection": {"allowed_countries": list(countries)} if countries else None,
            # Stripe converts only a price in a currency that the account settles in.
            "adaptive_pricing": {"enabled": adaptive and self.settles_in in (None, currency)},
            "_intent_metadata": parameters.get("payment_intent_data", {}).get("metadata", {}),
        }

    def _methods(self, parameters: Object, currency: str) -> list[str]:
        """The parameter only filters what the account could offer. A wallet cannot be saved."""
        allowed = list(parameters.get("allowed_payment_method_types", {"0": "card"}).values())
        options = parameters.get("payment_method_options", {})
        if "wechat_pay" in allowed and options.get("wechat_pay", {}).get("client") != "web":
            raise ApiError(400, "WeChat Pay needs payment_method_options[wechat_pay][client] to be web.")
        wallets = [name for name, codes in WALLET_CURRENCIES.items() if currency in codes.split()]
        possible = self.payment_methods & {"card", *(wallets if parameters["mode"] == "payment" else ())}
        if not (methods := [each for each in allowed if each in possible]):
            raise ApiError(400, "No valid payment method types for this Checkout Session.")
        return methods


def is_true(parameter: str | None) -> bool:
    return (parameter or "").lower() == "true"


def prices(session: Object) -> dict[str, int]:
    """What the buyer would pay in each currency that the page offers, the session's own first."""
    own, total = session["currency"], session["amount_total"]
    if own not in LOCAL_RATES or not session.get("adaptive_pricing", {}).get("enabled"):
        return {own: total}
    dollars = total * CONVERSION_MARKUP / LOCAL_RATES[own]
    return {own: total} | {code: round(dollars * rate) for code, rate in LOCAL_RATES.items() if code != own}


def _presented(session: Object, currency: str | None) -> Object:
    if currency in (None, session["currency"]):
        return {}
    if (amount := prices(session).get(currency or "")) is None:
        raise ApiError(400, "The page does not offer that currency.")
    return {"presentment_details": {"presentment_amount": amount, "presentment_currency": currency}}


def _to_save_a_card(parameters: Object) -> Object:
    if refused := parameters.keys() & {"line_items", "payment_intent_data"}:
        raise ApiError(400, f"You can not pass `{min(refused)}` in `setup` mode.")
    text = parameters.get("custom_text", {}).get("submit", {}).get("message", "")
    if len(text) > LONGEST_CUSTOM_TEXT:
        raise ApiError(400, f"custom_text[submit][message] must be at most {LONGEST_CUSTOM_TEXT} characters.")
    return {
        "payment_status": "no_payment_required",
        "amount_total": None,
        "currency": parameters.get("currency"),
        "custom_text": {"submit": {"message": text}},
        "customer_creation": parameters.get("customer_creation", "if_required"),
    }


def _line_item(line: Object) -> Object:
    price, quantity = line["price_data"], int(line["quantity"])
    return {
        "description": price["product_data"]["name"],
        "quantity": quantity,
        "amount_total": int(price["unit_amount"]) * quantity,
        "currency": price["currency"],
    }


def _collected(session: Object, form: Object) -> Object:
    """What a session gains from its page. Stripe always asks for an e-mail address."""
    collected = {"customer_details": {"email": form.get("email"), "phone": None}}
    if not (asked := session.get("shipping_address_collection")):
        return collected
    if not all(form.get(field, "").strip() for field in REQUIRED_FIELDS):
        raise ApiError(400, "The name, e-mail address, address and city must not be blank.")
    address = {field: form.get(field) or None for field in ADDRESS_FIELDS}
    address["country"] = address["country"] or asked["allowed_countries"][0]
    if address["country"] not in asked["allowed_countries"]:
        raise ApiError(400, "The shop does not ship to that country.")
    return collected | {"collected_information": {"shipping_details": {"name": form.get("name"), "address": address}}}
