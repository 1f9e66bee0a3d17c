"""The pipeline's steps, called one at a time in the test process."""

from decimal import Decimal

from orders.items import catalog
from orders.models import LocalMessage
from orders.taking import intake
from payments import accounts
from tests.integration.by_hand import order_for


def open_shop(stock=100_000):
    catalog.save_item(1, {"name": "Item", "price": Decimal("10.00")}, stock)
    accounts.top_up("rich", Decimal("1000000.00"))


def place(count=1, user="rich"):
    """One at a time, so that each has a row of its own."""
    return [order_sn for _ in range(count) for order_sn in place_together(1, user)]


def place_together(count, user="rich"):
    return [order["orderSn"] for order in intake.place_orders([order_for(1, user)] * count)]


def message(order_sn, suffix="pay:1"):
    return LocalMessage.objects.get(message_id=f"{order_sn}:{suffix}")
