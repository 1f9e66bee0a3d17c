"""Stripe's events as hints, whether a webhook brought them or a poll found them."""

import re
from collections.abc import Iterator
from typing import Any

import stripe
from django.conf import settings

from payments.providers import base

OBJECT_ID = re.compile(r"[ -~]{1,255}")
# None tells how a saved card's charge went. The worker asks until it knows, so a hint would only cost a call.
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


def verify(body: bytes, signature: str | None) -> list[base.Hint]:
    secret = settings.STRIPE_WEBHOOK_SECRET
    try:
        stripe.WebhookSignature.verify_header(body, signature, secret, stripe.Webhook.DEFAULT_TOLERANCE)
    except (stripe.SignatureVerificationError, ValueError, TypeError):  # The last for a header that is not ASCII.
        raise base.BadNotification(
            "Stripe-Signature is missing or stale, or was not made with SECKILL_STRIPE_WEBHOOK_SECRET."
        ) from None
    try:
        return list(hints(stripe.Webhook.construct_event(body, signature, secret)))
    except (AttributeError, ValueError, TypeError, RecursionError):
        raise base.UnreadableNotification(
            "The body is no snapshot event. Set the endpoint at Stripe to send snapshot events, not thin ones."
        ) from None


def hints(event: Any) -> Iterator[base.Hint]:
    if event.type in EVENTS and (ref := _ref(event.type, event.data.object)):
        if not (OBJECT_ID.fullmatch(event.id) and OBJECT_ID.fullmatch(ref)):
            raise ValueError("the event has an id that is none of Stripe's")
        yield base.Hint(event.id, ref)


def _ref(event_type: str, subject: Any) -> Any:
    # A refund made in the dashboard has no metadata, so it is matched by its PaymentIntent.
    return subject.id if event_type.startswith("checkout.") else subject.payment_intent
