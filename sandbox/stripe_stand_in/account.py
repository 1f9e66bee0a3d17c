"""A Stripe account's objects, and the rules by which they change. Amounts are in minor units, as in Stripe's API."""

import functools
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import orjson

from common.currency import STRIPE_MINIMUMS

Object = dict[str, Any]
P = ParamSpec("P")
R = TypeVar("R")

SHORTEST_LIFE, LONGEST_LIFE = 30 * 60, 24 * 3600
LARGEST_AMOUNT = 99_999_999
MINIMUMS = {
    code.lower(): int(minimum * (1 if code in ("JPY", "KRW") else 100)) for code, minimum in STRIPE_MINIMUMS.items()
}
MOST_LINE_ITEMS = 100
CHARGED_BACK = ("needs_response", "under_review", "appeal_needs_response", "appeal_under_review", "lost")
ADDRESS_FIELDS = ("line1", "line2", "postal_code", "city", "state", "country")
# For a script that pays without filling in the page.
TEST_BUYER = {"name": "Test Buyer", "email": "buyer@example.com", "line1": "1 Test Street", "city": "Test City"}


class ApiError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, type: str = "invalid_request_error") -> None:
        super().__init__(message)
        self.status = status
        self.body = {"error": {"type": type, "message": message, **({"code": code} if code else {})}}


def _locked(method: Callable[Concatenate["Account", P], R]) -> Callable[Concatenate["Account", P], R]:
    @functools.wraps(method)
    def run(self: "Account", /, *args: P.args, **kwargs: P.kwargs) -> R:
        with self.lock:
            return method(self, *args, **kwargs)

    return run


class Account:
    """With a `journal`, its objects outlive the process."""

    def __init__(self, url: str, announce: Callable[[Object], None], journal: Path | None = None) -> None:
        self.lock = threading.RLock()
        self.new_refunds = "succeeded"  # Or "pending", or "failed".
        self.settles_in: str | None = None  # The currency of its balance, if that is not the charges' own.
        self.exchange_rate = 0.9137  # From a charge's minor units to those of `settles_in`.
        self.objects: dict[str, dict[str, Object]] = defaultdict(dict)  # By kind and id, oldest first.
        self._of_intent: dict[tuple[str, str], list[Object]] = defaultdict(list)
        self._url = url
        self._announce = announce
        self._journal = journal
        if journal and journal.exists():
            for line in journal.read_bytes().splitlines():
                with suppress(orjson.JSONDecodeError):  # A line that a kill cut short.
                    self._index(orjson.loads(line))

    @_locked
    def get(self, kind: str, id: str) -> Object:
        if (found := self.objects[kind].get(id)) is None:
            raise ApiError(404, f"No such {kind}: {id}", "resource_missing")
        if kind == "checkout.session" and found["status"] == "open" and found["expires_at"] <= time.time():
            self._change(found, "checkout.session.expired", status="expired", url=None)
        return found

    def of_intent(self, kind: str, intent_id: str) -> list[Object]:
        return self._of_intent.get((kind, intent_id), [])

    @_locked
    def sessions_of(self, order_sn: str) -> list[Object]:
        return [each for each in self.objects["checkout.session"].values() if each["client_reference_id"] == order_sn]

    @_locked
    def create_session(self, parameters: Object) -> Object:
        lines, now = [_line_item(line) for line in parameters["line_items"].values()], int(time.time())
        total, [currency] = sum(line["amount_total"] for line in lines), {line["currency"] for line in lines}
        countries = parameters.get("shipping_address_collection", {}).get("allowed_countries", {}).values()
        expires_at = int(parameters.get("expires_at", now + LONGEST_LIFE))
        if len(lines) > MOST_LINE_ITEMS:
            raise ApiError(400, f"A session can have at most {MOST_LINE_ITEMS} line items.")
        if not SHORTEST_LIFE <= expires_at - now <= LONGEST_LIFE:
            raise ApiError(400, "expires_at must be from 30 minutes to 24 hours after the session is created.")
        if total < MINIMUMS.get(currency, 1):
            raise ApiError(400, "The total is below the minimum charge.", "amount_too_small")
        if total > LARGEST_AMOUNT:
            raise ApiError(400, "The total is above the maximum charge.", "amount_too_large")
        session = _new("checkout.session", "cs_test")
        session |= {
            "mode": parameters["mode"],
            "status": "open",
            "payment_status": "unpaid",
            "payment_intent": None,
            "amount_total": total,
            "currency": currency,
            "expires_at": expires_at,
            "url": f"{self._url}/pay/{session['id']}",
            "metadata": parameters.get("metadata", {}),
            **{name: parameters.get(name) for name in ("client_reference_id", "success_url", "cancel_url")},
            "line_items": lines,
            "shipping_address_collection": {"allowed_countries": list(countries)} if countries else None,
            "collected_information": None,
            "customer_details": None,
        }
        return self._store(session)

    @_locked
    def expire(self, session_id: str) -> Object:
        session = self._open_session(session_id)
        return self._change(session, "checkout.session.expired", status="expired", url=None)

    @_locked
    def pay(
        self, /, session_id: str, form: Object | None = None, *, even_if_expired: bool = False, **wrong: object
    ) -> str:
        """Returns the PaymentIntent's id. `form` has the buyer's name, email and ADDRESS_FIELDS.

        The keywords make it misbehave, as Stripe says that it does not.
        """
        session = self.get("checkout.session", session_id) if even_if_expired else self._open_session(session_id)
        session |= _collected(session, form or TEST_BUYER) | wrong
        intent, charge = _new("payment_intent", "pi"), _new("charge", "ch")
        money = {"amount": session["amount_total"], "currency": session["currency"], "status": "succeeded"}
        self._store(intent | money | {"latest_charge": charge["id"]})
        self._store(charge | money | {"payment_intent": intent["id"], "disputed": False})
        paid = {"status": "complete", "payment_status": "paid", "payment_intent": intent["id"], "url": None}
        self._change(session, "checkout.session.completed", **paid)
        return str(intent["id"])

    @_locked
    def refund(self, intent_id: str, amount: int | None = None, metadata: Object | None = None) -> Object:
        """By the API, or as if in the dashboard."""
        intent = self.get("payment_intent", intent_id)
        if self._total("dispute", intent_id, CHARGED_BACK):
            raise ApiError(400, "The charge has been charged back.", "charge_disputed")
        left = intent["amount"] - self._total("refund", intent_id, ("pending", "succeeded"))
        if not left:
            raise ApiError(400, "The charge has already been refunded.", "charge_already_refunded")
        if amount is not None and not 0 < amount <= left:
            raise ApiError(400, "The amount is more than is left of the charge.")
        refund: Object = _new("refund", "re") | _against(intent, amount or left) | {"metadata": metadata or {}}
        return self._change(refund, "refund.created", **_refund_status(self.new_refunds))

    @_locked
    def update_refund(self, refund_id: str, status: str) -> None:
        refund = self.get("refund", refund_id)
        refund.pop("pending_reason", None)
        if status == "failed" and "failure_balance_transaction" not in refund:
            refund["failure_balance_transaction"] = self._move_money(refund, refund["amount"], "refund_failure")["id"]
        self._change(refund, "refund.failed" if status == "failed" else "refund.updated", **_refund_status(status))

    @_locked
    def dispute(self, intent_id: str, status: str = "needs_response") -> Object:
        """Of the whole charge, also after a refund. An inquiry, whose status starts with "warning", moves no money."""
        intent = self.get("payment_intent", intent_id)
        self._store(self.get("charge", intent["latest_charge"]) | {"disputed": True})
        dispute = _new("dispute", "du") | _against(intent, intent["amount"])
        moves = [self._move_money(dispute, -dispute["amount"], "dispute")] if status in CHARGED_BACK else []
        return self._change(dispute, "charge.dispute.created", status=status, balance_transactions=moves)

    @_locked
    def close_dispute(self, dispute_id: str, status: str, *, reinstate: bool = True) -> None:
        """It may be closed again the other way, after an appeal or a late win."""
        if status == "lost" and not self._withheld(self.get("dispute", dispute_id)):
            self.appeal(dispute_id)
        self._change(self.get("dispute", dispute_id), "charge.dispute.closed", status=status)
        if status == "won" and reinstate:
            self.reinstate(dispute_id)

    @_locked
    def appeal(self, dispute_id: str) -> None:
        """The buyer's bank opens a dispute again that the shop had won, and takes the money again."""
        dispute = self._change(self.get("dispute", dispute_id), "charge.dispute.updated", status="appeal_under_review")
        self._move_disputed_money(dispute, self._withheld(dispute) - dispute["amount"])

    @_locked
    def reinstate(self, dispute_id: str, *, only_refunded: bool = False) -> None:
        """Give back what a dispute withdrew. Stripe does this in a step of its own.

        Of a lost dispute it may give back `only_refunded`: the part that the buyer has had twice.
        """
        dispute = self.get("dispute", dispute_id)
        refunded = self._total("refund", dispute["payment_intent"], ("succeeded",))
        stays_away = dispute["amount"] - refunded if only_refunded else 0
        self._move_disputed_money(dispute, max(0, self._withheld(dispute) - stays_away))

    @_locked
    def held(self) -> dict[str, int]:
        """The money in the account, by order number. Orders with none are left out."""
        held: dict[str, int] = defaultdict(int)
        for session in self.objects["checkout.session"].values():
            if intent_id := session["payment_intent"]:
                held[session["client_reference_id"]] += (
                    session["amount_total"]
                    - self._total("refund", intent_id, ("succeeded",))
                    - sum(map(self._withheld, self.of_intent("dispute", intent_id)))
                )
        return {order_sn: amount for order_sn, amount in held.items() if amount}

    def _open_session(self, session_id: str) -> Object:
        session = self.get("checkout.session", session_id)
        if session["status"] != "open":
            raise ApiError(400, f"This needs an open session, and this one is {session['status']}.")
        return session

    def _total(self, kind: str, intent_id: str, statuses: tuple[str, ...]) -> int:
        return sum(each["amount"] for each in self.of_intent(kind, intent_id) if each["status"] in statuses)

    def _move_money(self, source: Object, amount: int, category: str) -> Object:
        rate = None if self.settles_in in (None, source["currency"]) else self.exchange_rate
        transaction = _new("balance_transaction", "txn") | {
            "amount": round(amount * (rate or 1)),
            "currency": self.settles_in or source["currency"],
            "exchange_rate": rate,
            "source": source["id"],
            "reporting_category": category,
            "_presented": amount,
        }
        return shown(self._store(transaction))

    def _move_disputed_money(self, dispute: Object, amount: int) -> None:
        if amount:
            category, event = ("dispute", "withdrawn") if amount < 0 else ("dispute_reversal", "reinstated")
            moves = [*dispute["balance_transactions"], self._move_money(dispute, amount, category)]
            self._change(dispute, f"charge.dispute.funds_{event}", balance_transactions=moves)

    def _withheld(self, dispute: Object) -> int:
        """In the charge's currency."""
        moves = (self.get("balance_transaction", each["id"]) for each in dispute["balance_transactions"])
        return -sum(each.get("_presented", each["amount"]) for each in moves)

    def _change(self, subject: Object, event_type: str, **changes: object) -> Object:
        subject = self._store(subject | changes)
        self._announce(self._store(_new("event", "evt") | {"type": event_type, "data": {"object": shown(subject)}}))
        return subject

    def _store(self, subject: Object) -> Object:
        if self._journal:
            with self._journal.open("ab") as journal:
                journal.write(b"\n" + orjson.dumps(subject))
        return self._index(subject)

    def _index(self, subject: Object) -> Object:
        kind = subject["object"]
        if (known := self.objects[kind].get(subject["id"])) is not None:
            known.update(subject)
            return known
        self.objects[kind][subject["id"]] = subject
        if kind in ("refund", "dispute"):
            self._of_intent[kind, subject["payment_intent"]].append(subject)
        return subject


def shown(subject: Object) -> Object:
    """A copy, without what Stripe gives only when asked to expand it, or never: those names start with `_`."""
    return {name: value for name, value in subject.items() if name != "line_items" and not name.startswith("_")}


def _new(kind: str, prefix: str) -> Object:
    return {"id": f"{prefix}_{secrets.token_hex(12)}", "object": kind, "created": int(time.time())}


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
    address = {field: form.get(field) for field in ADDRESS_FIELDS}
    address["country"] = address["country"] or asked["allowed_countries"][0]
    if address["country"] not in asked["allowed_countries"]:
        raise ApiError(400, "The shop does not ship to that country.")
    return collected | {"collected_information": {"shipping_details": {"name": form.get("name"), "address": address}}}


def _against(intent: Object, amount: int) -> Object:
    return {
        "amount": amount,
        "currency": intent["currency"],
        "payment_intent": intent["id"],
        "charge": intent["latest_charge"],
    }


def _refund_status(status: str) -> Object:
    reasons = {
        "pending": {"pending_reason": "insufficient_funds"},
        "failed": {"failure_reason": "expired_or_canceled_card"},
    }
    return {"status": status, **reasons.get(status, {})}
