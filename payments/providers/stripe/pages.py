"""The parameters of Stripe's hosted pages: one to pay on, and one to save a card on."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from django.conf import settings

from payments.providers import base
from payments.providers.stripe.amounts import minor_units
from payments.providers.stripe.reading import CARD_KEY, DEPLOYMENT_KEY, ORDER_KEY

if TYPE_CHECKING:
    from stripe.params.checkout import SessionCreateParams, SessionCreateParamsLineItem

SHORTEST_SESSION, LONGEST_SESSION = timedelta(minutes=30), timedelta(hours=24)
SESSION_MARGIN = timedelta(minutes=10)  # For retries, and for the difference between our clock and Stripe's.


def to_pay(purchase: base.Purchase) -> "SessionCreateParams":
    parameters: SessionCreateParams = {
        **_any_page(purchase.return_url, purchase.requested_at, purchase.pay_within),
        "mode": "payment",
        "line_items": _line_items(purchase),
        "allowed_payment_method_types": list(settings.STRIPE_PAYMENT_METHODS),
        # Either way the session's amounts stay in our currency. Left out, the dashboard would decide.
        "adaptive_pricing": {"enabled": settings.STRIPE_LOCAL_CURRENCY},
        "client_reference_id": purchase.order_sn,
        "metadata": marks(purchase),
        "payment_intent_data": {"metadata": marks(purchase)},
    }
    if "wechat_pay" in settings.STRIPE_PAYMENT_METHODS:
        parameters["payment_method_options"] = {"wechat_pay": {"client": "web"}}
    if purchase.ship_to_countries:
        parameters["shipping_address_collection"] = {"allowed_countries": list(purchase.ship_to_countries)}
    return parameters


def to_save_a_card(setup: base.CardSetup) -> "SessionCreateParams":
    return {
        **_any_page(setup.return_url, setup.requested_at, setup.finish_within),
        "mode": "setup",
        "currency": setup.currency.lower(),
        "allowed_payment_method_types": ["card"],
        "customer_creation": "always",  # Only a customer's card can be charged again. Each card gets its own.
        "custom_text": {"submit": {"message": setup.terms}},
        "client_reference_id": setup.card_id,
        "metadata": {CARD_KEY: setup.card_id, DEPLOYMENT_KEY: setup.deployment},
    }


def marks(purchase: base.Purchase) -> dict[str, str]:
    return {ORDER_KEY: purchase.order_sn, DEPLOYMENT_KEY: purchase.deployment}


def _any_page(return_url: str, requested_at: datetime | None, within: timedelta) -> "SessionCreateParams":
    parameters: SessionCreateParams = {
        "managed_payments": {"enabled": False},  # Newer accounts default to Stripe being the seller.
        "success_url": return_url,
        "cancel_url": return_url,
    }
    if requested_at:
        # Our own deadline calls `close`. This ends the session if that call never comes.
        life = min(max(within, SHORTEST_SESSION) + SESSION_MARGIN, LONGEST_SESSION - SESSION_MARGIN)
        parameters["expires_at"] = int((requested_at + life).timestamp())
    return parameters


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
