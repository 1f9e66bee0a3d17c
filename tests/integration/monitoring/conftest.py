from decimal import Decimal

import pytest


@pytest.fixture
def place(databases, settings):
    """`place(3)` gives the numbers of three new orders of 10.00 by a buyer who can pay for a thousand."""
    # pytest may load this file before Django is set up.
    from orders.items import catalog
    from orders.taking import intake
    from payments import accounts
    from tests.integration.by_hand import order_for

    settings.BROKER_URLS = []  # These tests move the messages themselves.
    catalog.save_item(1, {"name": "Item", "price": Decimal("10.00")}, 1_000_000)
    accounts.top_up("ann", Decimal("10000.00"))

    settings.RECORDS_PER_MESSAGE = 1  # A row for each order.

    def place_orders(count=1, **fields):
        return [order["orderSn"] for order in intake.place_orders([order_for(1, "ann", **fields)] * count)]

    return place_orders
