"""What follows, in the same transaction, when orders reach a final state."""

from collections import Counter
from collections.abc import Sequence

from django.conf import settings
from django.db import transaction

from common.databases import ORDERS
from orders import stock
from orders.documents import STATUS_NAMES
from orders.models import tallies
from orders.outbox import writing
from orders.stock import Moved


def paid(orders: Sequence[Moved]) -> None:
    _announce(orders)
    stock.sell(orders)


def ended(orders: Sequence[Moved]) -> None:
    """Closed or refunded."""
    _announce(orders)
    stock.release(orders)


def count_after_commit(name: str, count: int) -> None:
    if count:
        transaction.on_commit(lambda: tallies.add(name, count), using=ORDERS)


def _announce(orders: Sequence[Moved]) -> None:
    if settings.ORDER_EVENTS:
        writing.write_events([order.order_sn for order in orders])
    for status, count in Counter(order.status for order in orders).items():
        count_after_commit(f"orders.{STATUS_NAMES[status]}", count)
