"""Stripe's payouts, and the balance transactions that each of them paid out."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import stripe

from payments.providers.base import Movement, Payout
from payments.providers.stripe.amounts import major_units
from payments.providers.stripe.client import every, period

FAILED = ("failed", "canceled")


def arriving(client: stripe.StripeClient, start: datetime | None, end: datetime | None) -> Iterator[Payout]:
    # Stripe lists the newest first. There is about one a day, so they can all be held.
    for payout in reversed(list(every(client.v1.payouts, arrival_date=period(start, end)))):
        why_not = _why_not_itemised(payout)
        yield Payout(
            payout.id,
            datetime.fromtimestamp(payout.arrival_date, UTC),
            major_units(payout.amount, payout.currency),
            payout.currency.upper(),
            () if why_not else _movements(client, payout),
            not_itemised=why_not,
            failed=payout.status in FAILED,
        )


def _why_not_itemised(payout: Any) -> str | None:
    if payout.reconciliation_status == "completed":
        return None
    if payout.reconciliation_status == "in_progress":
        return "Stripe is still working out what is in it"
    return "Stripe does not say what is in it" if payout.automatic else "it is a manual payout"


def _movements(client: stripe.StripeClient, payout: Any) -> Iterator[Movement]:
    for each in every(client.v1.balance_transactions, payout=payout.id, expand=["data.source"]):
        source, kind = each.source, getattr(each.source, "object", None)
        if kind == "payout" and source.id == payout.id:
            continue  # The payout itself, which takes out what all the others add up to.
        if kind == "payout" and each.id == source.failure_balance_transaction and not _why_not_itemised(source):
            yield from _movements(client, source)  # It failed, and this one brings its money.
            continue
        payment_ref = getattr(source, "payment_intent", None)
        gross, fee = (major_units(units, each.currency) for units in (each.amount, each.fee))
        ref = payment_ref if kind == "charge" and payment_ref else getattr(source, "id", each.id)
        yield Movement(each.reporting_category, gross, fee, ref, payment_ref)
