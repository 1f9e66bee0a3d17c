"""Hosted-checkout providers, and the one that SECKILL_PAYMENT_PROVIDER names."""

import functools

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from payments.providers.base import Provider

BALANCE = "balance"
BUILT_IN = {"stripe": "payments.providers.stripe.adapter.Stripe"}


def takes_cards() -> bool:
    return bool(settings.PAYMENT_PROVIDER != BALANCE)


def in_use() -> str:
    """The provider and its mode, which a checkout records. A page that one has opened is unknown to any other."""
    return settings.PAYMENT_PROVIDER + (" with test keys" if takes_cards() and provider().uses_test_keys() else "")


@functools.cache
def provider() -> Provider:
    name = settings.PAYMENT_PROVIDER
    expected = "SECKILL_PAYMENT_PROVIDER must be balance, stripe or the dotted path of a Provider class"
    try:
        chosen = import_string(BUILT_IN.get(name, name))
    except (ImportError, ValueError) as error:
        raise ImproperlyConfigured(f"{expected}: {error}.") from None
    if not (isinstance(chosen, type) and issubclass(chosen, Provider)):
        raise ImproperlyConfigured(f"{expected}.")
    if not settings.CURRENCY:
        raise ImproperlyConfigured("Card payments need SECKILL_CURRENCY to be set.")
    return chosen()
