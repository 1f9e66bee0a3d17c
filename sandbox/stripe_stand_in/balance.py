"""The account's balance: what moves it, Stripe's fees, and payouts."""

from collections.abc import Reversible

from sandbox.stripe_stand_in.store import ApiError, Object, Store, locked, new

# Near to Stripe's list prices in the United States, in the balance's minor units.
FEE_PER_THOUSAND, FEE_PER_CHARGE, DISPUTE_FEE, RADAR_FEE = 29, 30, 1500, 2
TYPES = {
    "dispute": "adjustment",
    "dispute_reversal": "adjustment",
    "fee": "stripe_fee",
    "payout_reversal": "payout_failure",
}


class Balance(Store):
    settles_in: str | None = None  # The currency of its balance, if that is not the charges' own.
    exchange_rate = 0.9137  # From a charge's minor units to those of `settles_in`.

    @locked
    def pay_out(self, amount: int | None = None) -> Object:
        """All that no payout has had yet, as Stripe's schedule does. With an `amount`, it is a manual payout."""
        self._book_charges_and_refunds()
        waiting = [each for each in self.objects["balance_transaction"].values() if not each.get("_payout")]
        available = sum(each["amount"] - each["fee"] for each in waiting)
        if not 0 < (amount or available) <= available:
            raise ApiError(400, "The balance is too low for a payout.", "balance_insufficient")
        payout = new("payout", "po") | {"amount": amount or available, "currency": waiting[0]["currency"]}
        own = self._book(payout, -payout["amount"], "payout")
        for each in () if amount else (*waiting, own):
            self._store(each | {"_payout": payout["id"]})
        payout |= {
            "arrival_date": payout["created"],
            "automatic": not amount,
            "reconciliation_status": "not_applicable" if amount else "completed",
            "balance_transaction": own["id"],
            "failure_balance_transaction": None,
        }
        return self._change(payout, "payout.paid", status="paid")

    @locked
    def fail_payout(self, payout_id: str) -> None:
        """The bank sends it back, and the next payout has its money."""
        payout = self.get("payout", payout_id)
        back = self._book(payout, payout["amount"], "payout_reversal")
        self._change(payout, "payout.failed", status="failed", failure_balance_transaction=back["id"])

    def paid_out_in(self, payout_id: str) -> Reversible[Object]:
        if not self.get("payout", payout_id)["automatic"]:
            raise ApiError(400, "Balance transaction history can only be filtered on automatic transfers, not manual.")
        return self._children.get(("balance_transaction", payout_id), {}).values()

    def _book_charges_and_refunds(self) -> None:
        """Stripe books them as they happen. Only payouts show that, so a sale does not pay for it here."""
        charges = [each for each in self.objects["charge"].values() if not each.get("balance_transaction")]
        for charge in charges:
            self._store(charge | {"balance_transaction": self._book(charge, charge["amount"], "charge")["id"]})
        for refund in self.objects["refund"].values():
            left_the_balance = refund["status"] == "succeeded" or "failure_balance_transaction" in refund
            if left_the_balance and not refund.get("balance_transaction"):
                self._store(refund | {"balance_transaction": self._book(refund, -refund["amount"], "refund")["id"]})
        if charges:  # Some fees are a row of their own.
            currency = self.settles_in or charges[0]["currency"]
            self._book({"id": None, "currency": currency}, -RADAR_FEE * len(charges), "fee")

    def _settled(self, amount: int, currency: str) -> int:
        return amount if self.settles_in in (None, currency) else round(amount * self.exchange_rate)

    def _book(self, source: Object, amount: int, category: str) -> Object:
        """`amount` is in the currency of `source`."""
        settled = self._settled(amount, source["currency"])
        fees = {"charge": settled * FEE_PER_THOUSAND // 1000 + FEE_PER_CHARGE, "dispute": DISPUTE_FEE}
        transaction = new("balance_transaction", "txn") | {
            "amount": settled,
            "fee": fees.get(category, 0),
            "net": settled - fees.get(category, 0),
            "currency": self.settles_in or source["currency"],
            "exchange_rate": None if self.settles_in in (None, source["currency"]) else self.exchange_rate,
            "source": source["id"],
            "type": TYPES.get(category, category),
            "reporting_category": category,
            "_presented": amount,
        }
        return self._store(transaction)
