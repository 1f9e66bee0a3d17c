"""Stripe's objects as a provider's answers."""

import itertools
from datetime import UTC, datetime
from fractions import Fraction
from typing import Any

from payments.providers.base import Decline, Dispute, DisputeState, Refund, RefundState, SavedCard
from payments.providers.stripe.amounts import major_units

# In the metadata of what we make: the account may have other programs' objects. Only the PaymentIntents that charge a
# saved card have CHARGE_KEY, since those of a page are read through their session.
ORDER_KEY, DEPLOYMENT_KEY, REFUND_KEY = "seckill_order", "seckill_deployment", "seckill_refund"
CARD_KEY, CHARGE_KEY = "seckill_card", "seckill_charge"

REFUND_STATES = {"succeeded": RefundState.SUCCEEDED, "failed": RefundState.FAILED, "canceled": RefundState.FAILED}
# An inquiry (warning_*) or a prevented dispute is no chargeback, and is left out unless it has moved money.
DISPUTE_STATES = {
    "needs_response": DisputeState.OPEN,
    "under_review": DisputeState.OPEN,
    "appeal_needs_response": DisputeState.OPEN,
    "appeal_under_review": DisputeState.OPEN,
    "lost": DisputeState.LOST,
    "won": DisputeState.WON,
}


def mark(subject: Any, key: str) -> str | None:
    return getattr(getattr(subject, "metadata", None), key, None)


def ship_to(session: Any) -> dict[str, str | None] | None:
    if not (details := getattr(getattr(session, "collected_information", None), "shipping_details", None)):
        return None
    return {
        "name": details.name,
        "postalCode": getattr(details.address, "postal_code", None),
        **{name: getattr(details.address, name, None) for name in ("line1", "line2", "city", "state", "country")},
        **{name: getattr(session.customer_details, name, None) for name in ("email", "phone")},
    }


def saved_card(method: Any, customer: str) -> SavedCard:
    card = method.card
    expires = f"{card.exp_year}-{card.exp_month:02}"
    return SavedCard(f"{method.id}/{customer}", card.brand, card.last4, expires, getattr(card, "fingerprint", None))


def decline(intent: Any) -> Decline | None:
    """We make each intent with its card, so one that needs a card has been tried."""
    if intent.status not in ("requires_payment_method", "requires_action"):
        return None
    codes = [getattr(getattr(intent, "last_payment_error", None), name, None) for name in ("code", "decline_code")]
    needs_holder = intent.status == "requires_action" or "authentication_required" in codes
    return Decline.AUTHENTICATION_REQUIRED if needs_holder else Decline.CARD_DECLINED


def refund(refund: Any) -> Refund:
    state = REFUND_STATES.get(refund.status, RefundState.PENDING)
    return Refund(
        refund.id,
        major_units(refund.amount, refund.currency),
        state,
        getattr(refund, "failure_reason" if state is RefundState.FAILED else "pending_reason", None),
        request_id=mark(refund, REFUND_KEY),
        made_at=time_of(refund),
        failed_at=time_of(getattr(refund, "failure_balance_transaction", None)),
    )


def dispute(dispute: Any, refunds: list[Any]) -> Dispute | None:
    """Its money is in its balance transactions. Its `amount` is only what the buyer claims."""
    moves = [each for each in dispute.balance_transactions if each.reporting_category != "fee"]
    out, back = [each for each in moves if each.amount < 0], [each for each in moves if each.amount > 0]
    withdrawn, returned = (
        major_units(sum(_unconverted(each, dispute, out, refunds) for each in way), dispute.currency)
        for way in (out, back)
    )
    if (state := DISPUTE_STATES.get(dispute.status)) is None:
        if not withdrawn:
            return None
        state = DisputeState.LOST if withdrawn > returned else DisputeState.WON
    amount = major_units(dispute.amount, dispute.currency)
    withdrawn_at, returned_at = (max(filter(None, map(time_of, way)), default=None) for way in (out, back))
    return Dispute(dispute.id, amount, state, withdrawn, returned, withdrawn_at, returned_at)


def _unconverted(move: Any, dispute: Any, withdrawals: list[Any], refunds: list[Any]) -> int:
    """What a dispute's balance transaction comes to in the charge's currency, which is the ledger's.

    The first withdrawal is the disputed amount, so any other is a share of that, at its own day's rate. Stripe has
    rounded both, so a share that is that close to the whole, or to the part that was refunded, is exactly that.
    """
    if move.currency == dispute.currency:
        return int(abs(move.amount))
    first = min(withdrawals, key=lambda each: each.created, default=move)
    then, now = (getattr(each, "exchange_rate", None) for each in (first, move))
    unit = Fraction(dispute.amount, abs(first.amount))
    share = abs(move.amount) * unit * (Fraction(then) / Fraction(now) if then and now else 1)
    # A refund may have failed since, so each total that the refunds have had is a candidate.
    made = [each.amount for each in reversed(refunds)]
    standing = sum(each.amount for each in refunds if REFUND_STATES.get(each.status) is not RefundState.FAILED)
    parts = [part for part in (standing, *itertools.accumulate(made)) if 0 < part < dispute.amount]
    nearest = min([dispute.amount, *parts, *(dispute.amount - part for part in parts)], key=lambda to: abs(to - share))
    return int(nearest if abs(nearest - share) <= 2 * unit or not (then and now) else round(share))


def time_of(subject: Any) -> datetime | None:
    """None for an id that was not expanded to its object."""
    return datetime.fromtimestamp(created, UTC) if (created := getattr(subject, "created", None)) else None
