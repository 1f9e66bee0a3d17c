"""Money that was taken, and the refunds and disputes that take it back."""

import time

from common.currency import STRIPE_MINIMUMS
from sandbox.stripe_stand_in.balance import Balance
from sandbox.stripe_stand_in.store import ApiError, Object, later, locked, new

LARGEST_AMOUNT = 99_999_999
MINIMUMS = {
    code.lower(): int(minimum * (1 if code in ("JPY", "KRW") else 100)) for code, minimum in STRIPE_MINIMUMS.items()
}
CHARGED_BACK = ("needs_response", "under_review", "appeal_needs_response", "appeal_under_review", "lost")
WALLET_REFUND_DAYS = {"alipay": 90, "wechat_pay": 180}


class Charges(Balance):
    new_refunds = "succeeded"  # Or "pending", or "failed".
    wallet_refund_seconds: float | None = 2.0  # For how long a refund to Alipay or WeChat Pay is pending.

    @locked
    def refund(self, intent_id: str, amount: int | None = None, metadata: Object | None = None) -> Object:
        """By the API, or as if in the dashboard."""
        intent = self.get("payment_intent", intent_id)
        charge, method = self._charge_of(intent)
        if method in WALLET_REFUND_DAYS and time.time() > charge["created"] + WALLET_REFUND_DAYS[method] * 24 * 3600:
            raise ApiError(400, f"A payment by {method} can be refunded for {WALLET_REFUND_DAYS[method]} days.")
        if self._total("dispute", intent_id, CHARGED_BACK):
            raise ApiError(400, "The charge has been charged back.", "charge_disputed")
        left = intent["amount"] - self._total("refund", intent_id, ("pending", "succeeded"))
        if not left:
            raise ApiError(400, "The charge has already been refunded.", "charge_already_refunded")
        if amount is not None and not 0 < amount <= left:
            raise ApiError(400, "The amount is more than is left of the charge.")
        refund: Object = new("refund", "re") | _against(intent, amount or left) | {"metadata": metadata or {}}
        if method not in WALLET_REFUND_DAYS or self.new_refunds != "succeeded":
            return self._change(refund, "refund.created", **_refund_status(self.new_refunds))
        refund = self._change(refund, "refund.created", status="pending", pending_reason="processing")
        later(self.wallet_refund_seconds, lambda: self._finish_refund(refund))
        return refund

    @locked
    def update_refund(self, refund_id: str, status: str) -> None:
        refund = self.get("refund", refund_id)
        refund.pop("pending_reason", None)
        if status == "failed" and "failure_balance_transaction" not in refund:
            refund["failure_balance_transaction"] = self._book(refund, refund["amount"], "refund_failure")["id"]
        self._change(refund, "refund.failed" if status == "failed" else "refund.updated", **_refund_status(status))

    @locked
    def dispute(self, intent_id: str, status: str = "needs_response") -> Object:
        """Of the whole charge, also after a refund. An inquiry, whose status starts with "warning", moves no money."""
        intent = self.get("payment_intent", intent_id)
        charge, method = self._charge_of(intent)
        if method != "card":
            raise ApiError(400, f"A payment by {method} cannot be disputed.")
        self._store(charge | {"disputed": True})
        dispute = new("dispute", "du") | _against(intent, intent["amount"])
        moves = [self._book(dispute, -dispute["amount"], "dispute")] if status in CHARGED_BACK else []
        return self._change(dispute, "charge.dispute.created", status=status, balance_transactions=moves)

    @locked
    def close_dispute(self, dispute_id: str, status: str, *, reinstate: bool = True) -> None:
        """It may be closed again the other way, after an appeal or a late win."""
        if status == "lost" and not _withheld(self.get("dispute", dispute_id)):
            self.appeal(dispute_id)
        self._change(self.get("dispute", dispute_id), "charge.dispute.closed", status=status)
        if status == "won" and reinstate:
            self.reinstate(dispute_id)

    @locked
    def appeal(self, dispute_id: str) -> None:
        """The buyer's bank opens a dispute again that the shop had won, and takes the money again."""
        dispute = self._change(self.get("dispute", dispute_id), "charge.dispute.updated", status="appeal_under_review")
        self._move_disputed_money(dispute, _withheld(dispute) - dispute["amount"])

    @locked
    def reinstate(self, dispute_id: str, *, only_refunded: bool = False) -> None:
        """Give back what a dispute withdrew. Stripe does this in a step of its own.

        Of a lost dispute it may give back `only_refunded`: the part that the buyer has had twice.
        """
        dispute = self.get("dispute", dispute_id)
        refunded = self._total("refund", dispute["payment_intent"], ("succeeded",))
        stays_away = dispute["amount"] - refunded if only_refunded else 0
        self._move_disputed_money(dispute, max(0, _withheld(dispute) - stays_away))

    def _kept(self, intent_id: str) -> int:
        taken = self.get("payment_intent", intent_id)["amount"]
        withheld = sum(map(_withheld, self.of_intent("dispute", intent_id)))
        return int(taken - self._total("refund", intent_id, ("succeeded",)) - withheld)

    def _require_chargeable(self, amount: int, currency: str) -> None:
        if self._settled(amount, currency) < MINIMUMS.get(self.settles_in or currency, 1):
            raise ApiError(400, "The amount is below the minimum of the settlement currency.", "amount_too_small")
        if amount > LARGEST_AMOUNT:
            raise ApiError(400, "The amount is above the maximum charge.", "amount_too_large")

    def _take_money(self, intent: Object, method: str = "card") -> Object:
        charge = new("charge", "ch") | {name: intent[name] for name in ("amount", "currency")}
        details = {"payment_intent": intent["id"], "payment_method_details": {"type": method}, "disputed": False}
        self._store(charge | details | {"status": "succeeded"})
        return self._change(intent, "payment_intent.succeeded", status="succeeded", latest_charge=charge["id"])

    def _charge_of(self, intent: Object) -> tuple[Object, str]:
        """With the type of its payment method."""
        if intent["status"] != "succeeded":
            raise ApiError(400, "This PaymentIntent does not have a successful charge.")
        charge = self.get("charge", intent["latest_charge"])
        return charge, charge.get("payment_method_details", {"type": "card"})["type"]

    @locked
    def _finish_refund(self, refund: Object) -> None:
        if refund["status"] == "pending":
            self.update_refund(refund["id"], "succeeded")

    def _total(self, kind: str, intent_id: str, statuses: tuple[str, ...]) -> int:
        return sum(each["amount"] for each in self.of_intent(kind, intent_id) if each["status"] in statuses)

    def _move_disputed_money(self, dispute: Object, amount: int) -> None:
        if amount:
            category, event = ("dispute", "withdrawn") if amount < 0 else ("dispute_reversal", "reinstated")
            moves = [*dispute["balance_transactions"], self._book(dispute, amount, category)]
            self._change(dispute, f"charge.dispute.funds_{event}", balance_transactions=moves)


def _withheld(dispute: Object) -> int:
    """In the charge's currency."""
    return -sum(
        each["_presented" if each.get("exchange_rate") else "amount"] for each in dispute["balance_transactions"]
    )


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
