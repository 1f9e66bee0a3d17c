"""Stripe Checkout, on Stripe's own SDK."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import stripe
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from common import currency
from payments.providers import base
from payments.providers.base import Dispute, DisputeState, Hint, Payment, Refund, RefundState, SessionState

if TYPE_CHECKING:
    from stripe.params.checkout import SessionCreateParams, SessionCreateParamsLineItemPriceData

TIMEOUTS = (3, 10)  # To connect and to answer. The SDK's own is 80 s.
PAGE_SIZE = 100
THROTTLED_TRIES = 6  # For one page of a list, which would otherwise start again from its first.
ORDER_KEY = "seckill_order"  # In the metadata of our sessions: the account may have others.
WITH_REFUNDS = "payment_intent.latest_charge.refunds"
IN_HUNDREDTHS = {"ISK", "UGX"}  # They have no decimals, but Stripe's API still counts two.

EVENTS = (
    "checkout.session.completed",
    "checkout.session.expired",
    "charge.refunded",
    "refund.created",
    "refund.updated",
    "refund.failed",
    "charge.dispute.created",
    "charge.dispute.updated",
    "charge.dispute.closed",
)
REFUND_STATES = {"succeeded": RefundState.SUCCEEDED, "failed": RefundState.FAILED, "canceled": RefundState.FAILED}
# An inquiry (warning_*) or a prevented dispute is no chargeback, and is left out.
DISPUTE_STATES = {
    "needs_response": DisputeState.OPEN,
    "under_review": DisputeState.OPEN,
    "appeal_needs_response": DisputeState.OPEN,
    "appeal_under_review": DisputeState.OPEN,
    "lost": DisputeState.LOST,
    "won": DisputeState.WON,
}


class StripeCheckout(base.Provider):
    def check_worker_settings(self) -> None:
        _require("STRIPE_SECRET_KEY", "CHECKOUT_RETURN_URL")
        if not settings.CHECKOUT_RETURN_URL.startswith(("https://", "http://")):
            raise ImproperlyConfigured("SECKILL_CHECKOUT_RETURN_URL must be an http or https URL.")

    def check_web_settings(self) -> None:
        _require("STRIPE_WEBHOOK_SECRET")

    @functools.cached_property
    def _client(self) -> stripe.StripeClient:
        _require("STRIPE_SECRET_KEY")
        return stripe.StripeClient(
            settings.STRIPE_SECRET_KEY,
            base_addresses={"api": _api_base()},
            max_network_retries=0,  # The runner retries, within the rate limit.
            http_client=stripe.RequestsClient(timeout=TIMEOUTS),
        )

    def open(self, purchase: base.Purchase, key: str) -> base.Session:
        total = purchase.amount * _scale(purchase.currency)
        if total % 1:
            raise base.Refused(f"{purchase.amount} is no whole number of {purchase.currency}")
        quantity = 1 if total % purchase.quantity else purchase.quantity
        price: SessionCreateParamsLineItemPriceData = {
            "currency": purchase.currency.lower(),
            "unit_amount": int(total) // quantity,
            "product_data": {"name": purchase.name},
        }
        # No expires_at: Stripe's shortest is 30 minutes, so the order's deadline calls `close`.
        parameters: SessionCreateParams = {
            "mode": "payment",
            "line_items": [{"price_data": price, "quantity": quantity}],
            "allowed_payment_method_types": ["card"],  # With a delayed method, a complete session is still unpaid.
            "adaptive_pricing": {"enabled": False},  # The ledger has one currency.
            "client_reference_id": purchase.order_sn,
            "metadata": {ORDER_KEY: purchase.order_sn},
            "payment_intent_data": {"metadata": {ORDER_KEY: purchase.order_sn}},
            "success_url": purchase.return_url,
            "cancel_url": purchase.return_url,
        }
        with _translating_errors():
            try:
                session = self._client.v1.checkout.sessions.create(parameters, {"idempotency_key": key})
            except stripe.InvalidRequestError as error:
                if error.code in ("amount_too_small", "amount_too_large"):
                    raise base.Refused(error.code) from None
                # The account or a setting is at fault, which must not cost the buyer their unit.
                raise base.KeySpent(f"Stripe refuses to open a checkout: {error.user_message}") from None
        return base.Session(session.id, session.url or "")

    def look_up(self, session_ref: str) -> Payment:
        with _translating_errors():
            return self._payment(self._client.v1.checkout.sessions.retrieve(session_ref, {"expand": [WITH_REFUNDS]}))

    def close(self, session_ref: str) -> Payment:
        with _translating_errors():
            try:
                return self._payment(self._client.v1.checkout.sessions.expire(session_ref))
            except stripe.InvalidRequestError:  # Only an open session can be expired.
                return self.look_up(session_ref)

    def refund(self, payment_ref: str, amount: Decimal, key: str) -> Sequence[Refund]:
        # Without an amount Stripe refunds what is left, so a refund that we have yet to hear of does no harm.
        with _translating_errors():
            try:
                return [
                    _refund(self._client.v1.refunds.create({"payment_intent": payment_ref}, {"idempotency_key": key}))
                ]
            except (stripe.InvalidRequestError, stripe.CardError) as error:
                if error.code == "charge_already_refunded":
                    return [_refund(refund) for refund in _all(self._client.v1.refunds, payment_intent=payment_ref)]
                raise base.Refused(error.code or error.user_message) from None

    def verify(self, body: bytes, header: Callable[[str], str | None]) -> Sequence[Hint]:
        try:
            event = stripe.Webhook.construct_event(body, header("stripe-signature"), settings.STRIPE_WEBHOOK_SECRET)
            return list(_hints(event))
        except AttributeError:
            raise base.BadNotification("The body is no Stripe event.") from None
        except (stripe.SignatureVerificationError, ValueError, TypeError):  # The last for a header that is not ASCII.
            raise base.BadNotification(
                "Stripe-Signature is missing or stale, or was not made with SECKILL_STRIPE_WEBHOOK_SECRET."
            ) from None

    def changes(self, since: datetime) -> list[Hint]:
        events = _all(self._client.v1.events, types=list(EVENTS), created={"gte": int(since.timestamp())})
        return [hint for event in events for hint in _hints(event)]

    def payments(self, start: datetime | None, end: datetime | None) -> Iterator[Payment]:
        created = {bound: int(moment.timestamp()) for bound, moment in (("gte", start), ("lt", end)) if moment}
        sessions = self._client.v1.checkout.sessions
        for session in _all(sessions, status="complete", created=created, expand=[f"data.{WITH_REFUNDS}"]):
            if session.payment_status == "paid" and ORDER_KEY in (session.metadata or ()):
                yield self._payment(session)

    def _payment(self, session: Any) -> Payment:
        if session.payment_status != "paid":
            return Payment(session.id, SessionState.CLOSED if session.status == "expired" else SessionState.OPEN)
        intent = session.payment_intent
        charge = intent.latest_charge
        refunds = (
            _all(self._client.v1.refunds, payment_intent=intent.id) if charge.refunds.has_more else charge.refunds.data
        )
        disputes = _all(self._client.v1.disputes, payment_intent=intent.id) if charge.disputed else ()
        return Payment(
            session.id,
            SessionState.PAID,
            intent.id,
            major_units(session.amount_total, session.currency),
            session.currency.upper(),
            [_refund(refund) for refund in refunds],
            [
                Dispute(dispute.id, major_units(dispute.amount, dispute.currency), DISPUTE_STATES[dispute.status])
                for dispute in disputes
                if dispute.status in DISPUTE_STATES
            ],
        )


def _refund(refund: Any) -> Refund:
    state = REFUND_STATES.get(refund.status, RefundState.PENDING)
    reason = getattr(refund, "failure_reason" if state is RefundState.FAILED else "pending_reason", None)
    return Refund(refund.id, major_units(refund.amount, refund.currency), state, reason)


def _hints(event: Any) -> Iterator[Hint]:
    if event.type in EVENTS:
        subject = event.data.object
        # A refund made in the dashboard has no metadata, so it is matched by its PaymentIntent.
        if ref := subject.id if event.type.startswith("checkout.") else subject.payment_intent:
            yield Hint(event.id, ref)


def _scale(code: str) -> int:
    if code in IN_HUNDREDTHS:
        return 100
    return 1 if code in currency.STRIPE_WHOLE_UNITS else int(10 ** currency.decimals(code))


def major_units(minor_units: int, code: str) -> Decimal:
    return Decimal(minor_units) / _scale(code.upper())


def _all(service: Any, **filters: object) -> Iterator[Any]:
    """Every object of a list, a page at a time and within the rate limit."""
    page = _page(service, filters)
    yield from page.data
    while page.has_more:
        time.sleep(1 / settings.PROVIDER_CALLS_PER_SECOND)
        page = _page(service, filters | {"starting_after": page.data[-1].id})
        yield from page.data


def _page(service: Any, filters: dict[str, object], tries: int = 1) -> Any:
    try:
        with _translating_errors():
            return service.list(filters | {"limit": PAGE_SIZE})
    except base.Throttled:
        if tries == THROTTLED_TRIES:
            raise
    time.sleep(tries / 4)
    return _page(service, filters, tries + 1)


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except stripe.RateLimitError:
        raise base.Throttled("Stripe answers 429: too many requests.") from None
    except stripe.AuthenticationError:
        raise base.Unavailable("Stripe does not accept SECKILL_STRIPE_SECRET_KEY.") from None
    except stripe.PermissionError:
        raise base.Unavailable("SECKILL_STRIPE_SECRET_KEY lacks a permission that Seckill needs.") from None
    except stripe.APIConnectionError:
        raise base.Unavailable(f"Stripe does not answer at {urlsplit(_api_base()).hostname}.") from None
    except stripe.StripeError as error:
        if error.code == "resource_missing":
            raise base.UnknownPayment(f"Stripe says: {error.user_message}") from None
        # Stripe replays a 500, and refuses a key whose parameters changed. A 409 means the first call still runs.
        replayed = "Idempotent-Replayed" in (error.headers or ())
        spent = error.http_status == 500 or replayed or isinstance(error, stripe.IdempotencyError)
        raise (base.KeySpent if spent else base.Unavailable)(f"Stripe answers {error.http_status}.") from None


def _api_base() -> str:
    return str(settings.STRIPE_API_BASE or stripe.DEFAULT_API_BASE)


def _require(*names: str) -> None:
    if missing := [f"SECKILL_{name}" for name in names if not getattr(settings, name)]:
        raise ImproperlyConfigured(f"Stripe needs {' and '.join(missing)} to be set.")
