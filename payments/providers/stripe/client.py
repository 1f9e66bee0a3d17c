"""Calling Stripe: the SDK's client, its errors as a provider's, and whole lists."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

import stripe
from django.conf import settings

from payments.providers import base

logging.getLogger("stripe").setLevel(logging.WARNING)  # Below that the SDK logs whole answers, with buyers' addresses.

TIMEOUTS = (3, 10)  # To connect and to answer. The SDK's own is 80 s.
PAGE_SIZE = 100
PATIENCE_SECONDS = 4.0  # With a throttled page of a list, which would otherwise start again from its first.


def connect() -> stripe.StripeClient:
    return stripe.StripeClient(
        settings.STRIPE_SECRET_KEY,
        base_addresses={"api": api_base()},
        max_network_retries=0,  # The runner retries, within the rate limit.
        http_client=stripe.RequestsClient(timeout=TIMEOUTS),
    )


def period(start: datetime | None, end: datetime | None) -> dict[str, int]:
    return {bound: int(moment.timestamp()) for bound, moment in (("gte", start), ("lt", end)) if moment}


def every(service: Any, **filters: object) -> Iterator[Any]:
    """Every object of a list, a page at a time and within the rate limit."""
    page = list_page(service, filters)
    yield from page.data
    while page.has_more:
        time.sleep(1 / settings.PROVIDER_CALLS_PER_SECOND)
        page = list_page(service, filters | {"starting_after": page.data[-1].id})
        yield from page.data


def list_page(service: Any, filters: dict[str, object]) -> Any:
    def read() -> Any:
        with translating_errors():
            return service.list(filters | {"limit": PAGE_SIZE})

    return base.patiently(read, PATIENCE_SECONDS)


@contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except stripe.RateLimitError:
        raise base.Throttled("Stripe answers 429: too many requests.") from None
    except stripe.AuthenticationError:
        raise base.NotPermitted("Stripe does not accept SECKILL_STRIPE_SECRET_KEY.") from None
    except stripe.PermissionError:
        raise base.NotPermitted("SECKILL_STRIPE_SECRET_KEY lacks a permission that Seckill needs.") from None
    except stripe.APIConnectionError:
        raise base.Unavailable(f"Stripe does not answer at {urlsplit(api_base()).hostname}.") from None
    except stripe.StripeError as error:
        if error.code == "resource_missing":
            raise base.UnknownPayment(f"Stripe says: {error.user_message}") from None
        # Stripe replays a 500, and refuses a key whose parameters changed. A 409 means the first call still runs.
        replayed = "Idempotent-Replayed" in (error.headers or ())
        spent = error.http_status == 500 or replayed or isinstance(error, stripe.IdempotencyError)
        raise (base.KeySpent if spent else base.Unavailable)(f"Stripe answers {error.http_status}.") from None


def api_base() -> str:
    return str(settings.STRIPE_API_BASE or stripe.DEFAULT_API_BASE)
