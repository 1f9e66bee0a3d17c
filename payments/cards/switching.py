"""Refusing a change of provider, or between test and live keys, that would strand open checkouts."""

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Q, QuerySet

from payments.models import Checkout, ProviderCall
from payments.providers import in_use, takes_cards

ORDERS_NAMED = 5


def stranded() -> QuerySet[Checkout]:
    """Open checkouts that these settings cannot finish. Any provider may take those that have recorded none."""
    is_open = Q(url__isnull=False) | Q(call__in=[ProviderCall.CHARGE, ProviderCall.CLOSE])
    if not takes_cards():
        return Checkout.objects.filter(is_open | Q(call__in=[ProviderCall.OPEN, ProviderCall.PREPARE]))
    return Checkout.objects.filter(is_open, provider__isnull=False).exclude(provider=in_use())


def require_none_stranded() -> None:
    if found := list(stranded()[:ORDERS_NAMED]):
        raise ImproperlyConfigured(
            f"Payments is set to {in_use()}, but checkouts are still open at {found[0].provider or 'a card provider'}. "
            "Put the old settings back, and pause the sale until their orders end. If nobody can pay them, run "
            f"`seckill give_up_checkout {' '.join(str(checkout.order_sn) for checkout in found)}`."
        )
