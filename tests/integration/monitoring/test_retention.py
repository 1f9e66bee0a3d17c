from datetime import timedelta
from decimal import Decimal

from django.db.models import F

from operations.audit import audit
from orders.models import LocalMessage, MessageStatus, Order, OrderStatus
from orders.outbox import retention
from orders.outbox.replay import replay_messages
from orders.settling import settlement
from payments import charging
from payments.models import User


def pay(order_sns, user="ann"):
    requests = [{"orderSn": sn, "userId": user, "amount": Decimal("10.00"), "attempt": 1} for sn in order_sns]
    settlement.settle(charging.charge(requests))
    return order_sns


def age(days=8, columns=("created_time", "updated_time")):
    LocalMessage.objects.update(**{column: F(column) - timedelta(days=days) for column in columns})


def orders_with_messages():
    return {str(order_sn) for order_sn in LocalMessage.objects.values_list("business_key", flat=True)}


def test_only_old_finished_messages_of_finished_orders_go(place):
    pay(place(3))
    declined = pay(place(), user="nobody")
    waiting = place(4)
    for order_sn, status in zip(waiting, (0, 1, 4, 5), strict=True):
        LocalMessage.objects.filter(business_key=order_sn).update(status=status)
    replayed, finished_lately = pay(place()), place()
    replay_messages(LocalMessage.objects.filter(business_key=replayed[0]))
    age()
    pay(finished_lately)
    young = pay(place())

    assert retention.purge_finished_messages() == 3
    assert orders_with_messages() == {*declined, *waiting, *replayed, *finished_lately, *young}
    assert LocalMessage.objects.filter(business_key=declined[0], status=MessageStatus.FAILED).exists()


def test_zero_days_keeps_everything(place, settings):
    settings.RETENTION_DAYS = 0
    paid = pay(place())
    age(days=10_000)
    assert retention.purge_finished_messages() == 0
    assert orders_with_messages() == set(paid)


def test_batches_of_unfinished_messages_do_not_hide_the_finished_ones_behind_them(place, monkeypatch):
    stuck = place(2 * retention.BATCH + 1)
    pay(place(5))
    age()
    monkeypatch.setattr(retention, "RUN_SECONDS", 0)
    assert retention.purge_finished_messages() == 5
    assert orders_with_messages() == set(stuck)


def test_a_message_that_is_being_replayed_is_passed_over(place, databases):
    held, _ = pay(place(2))
    age()
    with databases.connect("orders") as db, db.transaction():
        db.execute("UPDATE local_message SET status = 0 WHERE business_key = %s", [held])
        assert retention.purge_finished_messages() == 1
    assert orders_with_messages() == {held}


def test_repeats_after_a_purge_still_apply_once(place):
    paid = pay(place(idempotency_key="cart-1"))
    age()
    assert retention.purge_finished_messages() == 1

    assert pay(place(idempotency_key="cart-1")) == paid
    assert User.objects.get().balance == Decimal("9990.00")
    assert Order.objects.get().status == OrderStatus.PAID
    assert audit().balanced
