"""Stripe Checkout, on Stripe's own SDK."""

import functools
import itertools
import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import stripe
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from common import currency
from payments.providers import base
from payments.providers.base import Dispute, DisputeState, Hint, Payment, Refund, RefundState, SessionState

if TYPE_CHECKING:
    from stripe.params import RefundCreateParams
    from stripe.params.checkout import SessionCreateParams, SessionCreateParamsLineItem

logging.getLogger("stripe").setLevel(logging.WARNING)  # Below that the SDK logs whole answers, with buyers' addresses.

TIMEOUTS = (3, 10)  # To connect and to answer. The SDK's own is 80 s.
PAGE_SIZE = 100
THROTTLED_TRIES = 6  # For one page of a list, which would otherwise start again from its first.
# In the metadata of our sessions and refunds: the account may have others.
ORDER_KEY, DEPLOYMENT_KEY, REFUND_KEY = "seckill_order", "seckill_deployment", "seckill_refund"
SHORTEST_SESSION, LONGEST_SESSION = timedelta(minutes=30), timedelta(hours=24)
SESSION_MARGIN = timedelta(minutes=10)  # For retries, and for the difference between our clock and Stripe's.
EVENTS_KEPT = timedelta(days=29)  # Stripe says 30.
OBJECT_ID = re.compile(r"[ -~]{1,255}")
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
    "charge.dispute.funds_withdrawn",
    "charge.dispute.funds_reinstated",
)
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


class StripeCheckout(base.Provider):
    checked_at_start = True

    def check_worker_settings(self) -> None:
        _require("STRIPE_SECRET_KEY", "CHECKOUT_RETURN_URL")
        if not settings.CHECKOUT_RETURN_URL.startswith(("https://", "http://")):
            raise ImproperlyConfigured("SECKILL_CHECKOUT_RETURN_URL must be an http or https URL.")

    def check_web_settings(self) -> None:
        _require("STRIPE_WEBHOOK_SECRET")

    def uses_test_keys(self) -> bool:
        return bool(settings.STRIPE_SECRET_KEY.startswith(("sk_test_", "rk_test_")))

    def further_checks(self) -> Mapping[str, Callable[[], object]]:
        return {"refund": self._refund_no_payment, "read disputes": lambda: _page(self._client.v1.disputes, {})}

    def _refund_no_payment(self) -> None:
        """A key that may refund is told that the payment does not exist. Any other is refused before that."""
        with suppress(base.UnknownPayment), _translating_errors():
            self._client.v1.refunds.create({"payment_intent": "pi_seckill_check"})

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
        marks = {ORDER_KEY: purchase.order_sn, DEPLOYMENT_KEY: purchase.deployment}
        parameters: SessionCreateParams = {
            "mode": "payment",
            "line_items": _line_items(purchase),
            "managed_payments": {"enabled": False},  # Newer accounts default to Stripe being the seller.
            "allowed_payment_method_types": ["card"],  # With a delayed method, a complete session is still unpaid.
            "adaptive_pricing": {"enabled": False},  # The ledger has one currency.
            "client_reference_id": purchase.order_sn,
            "metadata": marks,
            "payment_intent_data": {"metadata": marks},
            "success_url": purchase.return_url,
            "cancel_url": purchase.return_url,
        }
        if purchase.requested_at:
            # The order's deadline calls `close`. This ends the session if that call never comes.
            life = min(max(purchase.pay_within, SHORTEST_SESSION) + SESSION_MARGIN, LONGEST_SESSION - SESSION_MARGIN)
            parameters["expires_at"] = int((purchase.requested_at + life).timestamp())
        if purchase.ship_to_countries:
            parameters["shipping_address_collection"] = {"allowed_countries": list(purchase.ship_to_countries)}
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

    def refund_part(self, payment_ref: str, amount: Decimal, currency: str, request_id: str, key: str) -> Refund:
        parameters: RefundCreateParams = {
            "payment_intent": payment_ref,
            "amount": minor_units(amount, currency),
            "metadata": {REFUND_KEY: request_id},
        }
        with _translating_errors():
            try:
                return _refund(self._client.v1.refunds.create(parameters, {"idempotency_key": key}))
            except (stripe.InvalidRequestError, stripe.CardError) as error:
                raise base.Refused(error.code or error.user_message) from None

    def verify(self, body: bytes, header: Callable[[str], str | None]) -> Sequence[Hint]:
        signature, secret = header("stripe-signature"), settings.STRIPE_WEBHOOK_SECRET
        try:
            stripe.WebhookSignature.verify_header(body, signature, secret, stripe.Webhook.DEFAULT_TOLERANCE)
        except (stripe.SignatureVerificationError, ValueError, TypeError):  # The last for a header that is not ASCII.
            raise base.BadNotification(
                "Stripe-Signature is missing or stale, or was not made with SECKILL_STRIPE_WEBHOOK_SECRET."
            ) from None
        try:
            return list(_hints(stripe.Webhook.construct_event(body, signature, secret)))
        except (AttributeError, ValueError, TypeError, RecursionError):
            raise base.UnreadableNotification(
                "The body is no snapshot event. Set the endpoint at Stripe to send snapshot events, not thin ones."
            ) from None

    def changes(self, since: datetime) -> list[Hint]:
        events = _all(self._client.v1.events, types=list(EVENTS), created={"gte": int(since.timestamp())})
        hints = [hint for event in events for hint in _hints(event)]
        if since < (now := datetime.now(UTC)) - EVENTS_KEPT:
            # Some events are gone, so every payment that could have had one is named.
            hints += [
                Hint(f"{payment.session_ref}@{now:%F}", payment.session_ref)
                for payment in self.payments(None, None)
                if payment.refunds or payment.disputes or (payment.paid_at or now) >= since - LONGEST_SESSION
            ]
        return hints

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
        disputes = _all(self._client.v1.disputes, payment_intent=intent.id) if charge.disputed else ()
        refunds = self._refunds_of(charge)
        return Payment(
            session.id,
            SessionState.PAID,
            intent.id,
            major_units(session.amount_total, session.currency),
            session.currency.upper(),
            [_refund(refund) for refund in refunds],
            list(filter(None, (_dispute(dispute, refunds) for dispute in disputes))),
            paid_at=_time_of(charge),
            ship_to=_ship_to(session),
            deployment=getattr(session.metadata, DEPLOYMENT_KEY, ""),
        )

    def _refunds_of(self, charge: Any) -> list[Any]:
        every = functools.partial(_all, self._client.v1.refunds, payment_intent=charge.payment_intent)
        refunds = list(every() if charge.refunds.has_more else charge.refunds.data)
        if any(getattr(refund, "failure_balance_transaction", None) for refund in refunds):
            # This only tells when the money came back, so a key that may not read the balance does without it.
            with suppress(_NotPermitted):
                return list(every(expand=["data.failure_balance_transaction"]))
        return refunds


class _NotPermitted(base.Unavailable):
    pass


def _line_items(purchase: base.Purchase) -> "list[SessionCreateParamsLineItem]":
    lines = list(purchase.line_items or [base.LineItem(purchase.name, 1, purchase.amount - purchase.shipping)])
    if purchase.shipping:
        lines.append(base.LineItem("Shipping", 1, purchase.shipping))
    return [
        {
            "quantity": line.quantity,
            "price_data": {
                "currency": purchase.currency.lower(),
                "unit_amount": minor_units(line.price, purchase.currency),
                "product_data": {"name": line.name},
            },
        }
        for line in lines
    ]


def _ship_to(session: Any) -> dict[str, str | None] | None:
    if not (details := getattr(getattr(session, "collected_information", None), "shipping_details", None)):
        return None
    return {
        "name": details.name,
        "postalCode": getattr(details.address, "postal_code", None),
        **{name: getattr(details.address, name, None) for name in ("line1", "line2", "city", "state", "country")},
        **{name: getattr(session.customer_details, name, None) for name in ("email", "phone")},
    }


def _refund(refund: Any) -> Refund:
    state = REFUND_STATES.get(refund.status, RefundState.PENDING)
    return Refund(
        refund.id,
        major_units(refund.amount, refund.currency),
        state,
        getattr(refund, "failure_reason" if state is RefundState.FAILED else "pending_reason", None),
        request_id=getattr(refund.metadata, REFUND_KEY, None),
        made_at=_time_of(refund),
        failed_at=_time_of(getattr(refund, "failure_balance_transaction", None)),
    )


def _dispute(dispute: Any, refunds: list[Any]) -> Dispute | None:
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
    withdrawn_at, returned_at = (max(filter(None, map(_time_of, way)), default=None) for way in (out, back))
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


def _time_of(subject: Any) -> datetime | None:
    """None for an id that was not expanded to its object."""
    return datetime.fromtimestamp(created, UTC) if (created := getattr(subject, "created", None)) else None


def _hints(event: Any) -> Iterator[Hint]:
    if event.type in EVENTS:
        subject = event.data.object
        # A refund made in the dashboard has no metadata, so it is matched by its PaymentIntent.
        if ref := subject.id if event.type.startswith("checkout.") else subject.payment_intent:
            if not (OBJECT_ID.fullmatch(event.id) and OBJECT_ID.fullmatch(ref)):
                raise ValueError("the event has an id that is none of Stripe's")
            yield Hint(event.id, ref)


def _scale(code: str) -> int:
    if code in IN_HUNDREDTHS:
        return 100
    return 1 if code in currency.STRIPE_WHOLE_UNITS else int(10 ** currency.decimals(code))


def minor_units(amount: Decimal, code: str) -> int:
    if (units := amount * _scale(code)) % 1:
        raise base.Refused(f"{amount} is no whole number of {code}")
    return int(units)


def major_units(units: int, code: str) -> Decimal:
    return Decimal(units) / _scale(code.upper())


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
        raise _NotPermitted("SECKILL_STRIPE_SECRET_KEY lacks a permission that Seckill needs.") from None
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
