import io
import uuid
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from operations.audit import audit
from orders.models import Order
from payments import accounts, charging
from payments.models import User

PRICE = Decimal("10.00")


@pytest.fixture
def orphan(databases):
    accounts.top_up("ann", 2 * PRICE)
    return charged(str(uuid.uuid4()))


def charged(order_sn, amount=PRICE):
    charging.charge([{"orderSn": order_sn, "userId": "ann", "amount": amount}])
    return order_sn


def refund_orphans(*order_sns):
    call_command("refund_orphans", *order_sns, stdout=io.StringIO())


def test_a_charge_without_an_order_is_refunded_once(orphan):
    assert [finding.subject for finding in audit().findings] == [orphan]
    refund_orphans(orphan, orphan.upper())
    refund_orphans(orphan)
    assert User.objects.get().balance == 2 * PRICE
    assert audit().balanced


def test_an_order_that_exists_stops_the_whole_list(orphan):
    order = Order.objects.create(
        order_sn=uuid.uuid4(), user_id="ann", goods_id=1, quantity=1, amount=PRICE, created_at=timezone.now()
    )
    with pytest.raises(CommandError, match="exists"):
        refund_orphans(orphan, charged(str(order.pk)))
    assert User.objects.get().balance == 0


def test_a_declined_charge_stops_the_whole_list(orphan):
    with pytest.raises(CommandError, match="has no charge"):
        refund_orphans(orphan, charged(str(uuid.uuid4()), amount=9 * PRICE))
    assert User.objects.get().balance == PRICE
