"""The provider's calls, as calls to Stripe.

A page is a Checkout Session. A charge of a saved card is a PaymentIntent, whose id serves as its session's ref too.
"""

import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import stripe
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from payments.providers import base
from payments.providers.base import Decline, Hint, Payment, Refund, SessionState
from payments.providers.stripe import events, pages, payouts, reading
from payments.providers.stripe.amounts import major_units, minor_units
from payments.providers.stripe.client import connect, every, list_page, period, translating_errors

if TYPE_CHECKING:
    from stripe.params import PaymentIntentCreateParams, RefundCreateParams
    from stripe.params.checkout import SessionCreateParams

logger = logging.getLogger(__name__)

EVENTS_KEPT = timedelta(days=29)  # Stripe says 30.
INTENT = "pi_"  # How the id of a PaymentIntent starts.
INTENT_REFUNDS = "latest_charge.refunds"
SESSION_REFUNDS = f"payment_intent.{INTENT_REFUNDS}"
AMOUNT_REFUSALS = (base.AMOUNT_TOO_SMALL, "amount_too_large")


class Stripe(base.Provider):
    checked_at_start = True

    def check_worker_settings(self) -> None:
        _require("STRIPE_SECRET_KEY", "CHECKOUT_RETURN_URL")
        if not settings.CHECKOUT_RETURN_URL.startswith(("https://", "http://")):
            raise ImproperlyConfigured("SECKILL_CHECKOUT_RETURN_URL must be an http or https URL.")

    def check_web_settings(self) -> None:
        _require("STRIPE_WEBHOOK_SECRET")

    def uses_test_keys(self) -> bool:
        return bool(settings.STRIPE_SECRET_KEY.startswith(("sk_test_", "rk_test_")))

    def test_card(self) -> str | None:
        return "pm_card_visa" if self.uses_test_keys() else None

    def further_checks(self) -> Mapping[str, Callable[[], object]]:
        v1 = self._client.v1
        return {
            "refund": _about_nothing(lambda: v1.refunds.create({"payment_intent": "pi_seckill_check"})),
            "read disputes": lambda: list_page(v1.disputes, {}),
        }

    def further_card_checks(self) -> Mapping[str, Callable[[], object]]:
        v1 = self._client.v1
        return {
            "read a saved card": _about_nothing(lambda: v1.setup_intents.retrieve("seti_seckill_check")),
            "charge": _about_nothing(lambda: v1.payment_intents.confirm("pi_seckill_check", {"off_session": True})),
            "remove card": _about_nothing(lambda: v1.payment_methods.detach("pm_seckill_check")),
        }

    @functools.cached_property
    def _client(self) -> stripe.StripeClient:
        _require("STRIPE_SECRET_KEY")
        return connect()

    def open(self, purchase: base.Purchase, key: str) -> base.Session:
        return self._open(pages.to_pay(purchase), key)

    def save_card(self, setup: base.CardSetup, key: str) -> base.Session:
        return self._open(pages.to_save_a_card(setup), key)

    def _open(self, parameters: "SessionCreateParams", key: str) -> base.Session:
        with translating_errors():
            try:
                session = self._client.v1.checkout.sessions.create(parameters, {"idempotency_key": key})
            except stripe.InvalidRequestError as error:
                if error.code in AMOUNT_REFUSALS:
                    raise base.Refused(error.code) from None
                raise base.Misconfigured(f"Stripe refuses to open a checkout: {error.user_message}") from None
        # Stripe passes over a method that the dashboard has not turned on, or that does not take the currency.
        asked = parameters["allowed_payment_method_types"]
        missing = " or ".join(each for each in asked if each not in session.payment_method_types)
        warning = f"Stripe does not offer {missing}. Turn it on in Stripe's dashboard." if missing else None
        return base.Session(session.id, session.url or "", warning)

    def prepare_charge(self, purchase: base.Purchase, card_ref: str, key: str) -> str:
        method, _, customer = card_ref.partition("/")
        parameters: PaymentIntentCreateParams = {
            "amount": minor_units(purchase.amount, purchase.currency),
            "currency": purchase.currency.lower(),
            "payment_method": method,
            "allowed_payment_method_types": ["card"],
            "description": purchase.name,
            "metadata": pages.marks(purchase) | {reading.CHARGE_KEY: "saved_card"},
        }
        if customer:  # The test card has none.
            parameters["customer"] = customer
        with translating_errors():
            try:
                return self._client.v1.payment_intents.create(parameters, {"idempotency_key": key}).id
            except (stripe.InvalidRequestError, stripe.CardError) as error:
                if error.code in AMOUNT_REFUSALS:
                    raise base.Refused(error.code) from None
                raise base.CardRefused(_why_not_charged(error)) from None

    def charge(self, session_ref: str) -> Payment:
        # It needs no key: an intent succeeds at most once, and a decline takes its card away.
        intents = self._client.v1.payment_intents
        with translating_errors():
            try:
                return self._charge(intents.confirm(session_ref, {"off_session": True, "expand": [INTENT_REFUNDS]}))
            except (stripe.InvalidRequestError, stripe.CardError) as error:
                intent = getattr(error.error, "payment_intent", None)
                if not (intent and reading.decline(intent)):  # An earlier try may have succeeded.
                    intent = intents.retrieve(session_ref, {"expand": [INTENT_REFUNDS]})
                if intent.status == "requires_confirmation":
                    return Payment(session_ref, SessionState.OPEN, declined=_why_not_charged(error))
                return self._charge(intent)

    def remove_card(self, card_ref: str) -> None:
        methods, method = self._client.v1.payment_methods, card_ref.partition("/")[0]
        with suppress(base.UnknownPayment), translating_errors():
            try:
                methods.detach(method)
            except stripe.InvalidRequestError:  # The error for a card that is detached already has no code.
                if methods.retrieve(method).customer:
                    raise

    def look_up(self, session_ref: str) -> Payment:
        v1 = self._client.v1
        with translating_errors():
            if session_ref.startswith(INTENT):
                return self._charge(v1.payment_intents.retrieve(session_ref, {"expand": [INTENT_REFUNDS]}))
            return self._page(v1.checkout.sessions.retrieve(session_ref, {"expand": [SESSION_REFUNDS]}))

    def close(self, session_ref: str) -> Payment:
        with translating_errors():
            try:
                if session_ref.startswith(INTENT):
                    return self._charge(self._client.v1.payment_intents.cancel(session_ref))
                return self._page(self._client.v1.checkout.sessions.expire(session_ref))
            except stripe.InvalidRequestError:  # It is too late, one way or the other.
                return self.look_up(session_ref)

    def refund(self, payment_ref: str, amount: Decimal, key: str) -> Sequence[Refund]:
        # Without an amount Stripe refunds what is left, so a refund that we have yet to hear of does no harm.
        try:
            return [self._refund({"payment_intent": payment_ref}, key)]
        except base.Refused as refusal:
            if str(refusal) != "charge_already_refunded":
                raise
        return [reading.refund(refund) for refund in every(self._client.v1.refunds, payment_intent=payment_ref)]

    def refund_part(self, payment_ref: str, amount: Decimal, currency: str, request_id: str, key: str) -> Refund:
        parameters: RefundCreateParams = {
            "payment_intent": payment_ref,
            "amount": minor_units(amount, currency),
            "metadata": {reading.REFUND_KEY: request_id},
        }
        return self._refund(parameters, key)

    def _refund(self, parameters: "RefundCreateParams", key: str) -> Refund:
        with translating_errors():
            try:
                return reading.refund(self._client.v1.refunds.create(parameters, {"idempotency_key": key}))
            except (stripe.InvalidRequestError, stripe.CardError) as error:
                raise base.Refused(error.code or error.user_message) from None

    def verify(self, body: bytes, header: Callable[[str], str | None]) -> Sequence[Hint]:
        return events.verify(body, header("stripe-signature"))

    def changes(self, since: datetime) -> list[Hint]:
        listed = every(self._client.v1.events, types=list(events.EVENTS), created=period(since, None))
        hints = [hint for event in listed for hint in events.hints(event)]
        if since < (now := datetime.now(UTC)) - EVENTS_KEPT:
            # Some events are gone, so every payment that could have had one is named.
            hints += [
                Hint(f"{payment.session_ref}@{now:%F}", payment.session_ref)
                for payment in self.payments(None, None)
                if payment.refunds or payment.disputes or (payment.paid_at or now) >= since - pages.LONGEST_SESSION
            ]
        return hints

    def payments(self, start: datetime | None, end: datetime | None) -> Iterator[Payment]:
        v1, created = self._client.v1, period(start, end)
        for page in every(v1.checkout.sessions, status="complete", created=created, expand=[f"data.{SESSION_REFUNDS}"]):
            if page.payment_status == "paid" and reading.mark(page, reading.ORDER_KEY):
                yield self._page(page)
        for intent in every(v1.payment_intents, created=created, expand=[f"data.{INTENT_REFUNDS}"]):
            if intent.status == "succeeded" and reading.mark(intent, reading.CHARGE_KEY):
                yield self._charge(intent)

    def payouts(self, start: datetime | None, end: datetime | None) -> Iterator[base.Payout]:
        return payouts.arriving(self._client, start, end)

    def _page(self, session: Any) -> Payment:
        if session.payment_status == "paid":
            paid = self._paid(session, session.payment_intent, session.amount_total)
            return replace(paid, ship_to=reading.ship_to(session))
        if session.mode == "setup" and session.status == "complete":
            # A call of its own: expanded with the session, it would need a permission that only saved cards do.
            setup = self._client.v1.setup_intents.retrieve(session.setup_intent, {"expand": ["payment_method"]})
            if setup.status == "succeeded":
                card = reading.saved_card(setup.payment_method, session.customer)
                return Payment(session.id, SessionState.SAVED, card=card)
        return Payment(session.id, SessionState.CLOSED if session.status == "expired" else SessionState.OPEN)

    def _charge(self, intent: Any) -> Payment:
        if intent.status == "succeeded":
            return self._paid(intent, intent, intent.amount)
        state = SessionState.CLOSED if intent.status == "canceled" else SessionState.OPEN
        return Payment(intent.id, state, declined=reading.decline(intent))

    def _paid(self, session: Any, intent: Any, amount: int) -> Payment:
        charge = intent.latest_charge
        disputes = every(self._client.v1.disputes, payment_intent=intent.id) if charge.disputed else ()
        refunds = self._refunds_of(charge)
        return Payment(
            session.id,
            SessionState.PAID,
            intent.id,
            major_units(amount, session.currency),
            session.currency.upper(),
            [reading.refund(refund) for refund in refunds],
            list(filter(None, (reading.dispute(dispute, refunds) for dispute in disputes))),
            paid_at=reading.time_of(charge),
            deployment=reading.mark(session, reading.DEPLOYMENT_KEY) or "",
        )

    def _refunds_of(self, charge: Any) -> list[Any]:
        listed = functools.partial(every, self._client.v1.refunds, payment_intent=charge.payment_intent)
        refunds = list(listed() if charge.refunds.has_more else charge.refunds.data)
        if any(getattr(refund, "failure_balance_transaction", None) for refund in refunds):
            # This only tells when the money came back, so a key that may not read the balance does without it.
            with suppress(base.NotPermitted):
                return list(listed(expand=["data.failure_balance_transaction"]))
        return refunds


def _about_nothing(call: Callable[[], object]) -> Callable[[], None]:
    """A key that may make the call is told that its object does not exist. Any other is refused before that."""

    def probe() -> None:
        with suppress(base.UnknownPayment), translating_errors():
            call()

    return probe


def _why_not_charged(error: stripe.StripeError) -> Decline:
    """For a refusal before the bank was asked. Whatever its cause, the buyer can still pay on a page."""
    if error.code == "resource_missing" or "detached" in (error.user_message or ""):  # Stripe gives that no code.
        return Decline.CARD_REMOVED
    logger.warning("Stripe refuses to charge a saved card: %s", error.user_message)
    return Decline.CARD_DECLINED


def _require(*names: str) -> None:
    if missing := [f"SECKILL_{name}" for name in names if not getattr(settings, name)]:
        raise ImproperlyConfigured(f"Stripe needs {' and '.join(missing)} to be set.")
