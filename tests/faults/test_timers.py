"""Timers for any time to pay, through a fixed set of queues."""

import json
from datetime import timedelta

from django.db.models.functions import Now

from common import limits
from common.protocol import topology
from orders import tasks
from orders.models import Goods, Order, OrderStatus
from orders.outbox import sender
from orders.settling import settlement
from tests.faults.rig import CLOSE, records_in
from tests.faults.selling import open_shop, place
from tests.harness import wait_until


def test_all_times_to_pay_share_a_few_queues_and_none_makes_a_timer_late():
    delays = range(1000, limits.MAX_PAY_WITHIN_SECONDS * 1000 + 1, 101_000)
    routes = {delay: topology.timer_route(delay) for delay in delays}
    assert len({route.queue for route in routes.values()}) <= 14
    assert all(delay / 4 < route.arguments["x-message-ttl"] <= delay for delay, route in routes.items())


def declined_with_time_left(seconds):
    open_shop()
    [order_sn] = place()
    settlement.settle([{"orderSn": order_sn, "status": 1, "attempt": 1}])
    Order.objects.update(close_at=Now() + timedelta(seconds=seconds))
    return json.dumps({"orderSn": order_sn}).encode()


def expired_timers(shop):
    """Those of this test's orders. An earlier test's timer may expire at any moment."""
    ours = {str(order_sn) for order_sn in Order.objects.values_list("pk", flat=True)}
    return [body for body in shop.take(CLOSE) if any(timer["orderSn"] in ours for timer in records_in([body]))]


def test_a_timer_that_arrives_early_is_passed_on_until_it_closes_its_order(in_process):
    """The same happens under a new primary whose clock is behind."""
    bodies = [declined_with_time_left(1.4)]
    while True:
        tasks.timers.receive(bodies)
        if (order := Order.objects.get()).status != OrderStatus.PAY_FAILED:
            break
        bodies = wait_until(lambda: expired_timers(in_process))
        assert len(records_in(bodies)) == 1
    assert order.status == OrderStatus.CLOSED
    assert order.finished_at >= order.close_at


def test_the_timer_of_an_order_that_was_paid_is_dropped(in_process):
    body = declined_with_time_left(5000)
    queue = topology.timer_route(5_000_000).queue
    tasks.timers.receive([body])
    assert len(in_process.take(queue)) == 1
    settlement.settle([{"orderSn": json.loads(body)["orderSn"], "status": 0, "attempt": 1}])
    tasks.timers.receive([body])
    assert in_process.take(queue) == []


def test_after_a_change_of_close_delay_old_and_new_orders_each_close_by_their_own_timer(in_process, settings):
    def declined_under(delay_ms):
        settings.CLOSE_DELAY_MS = delay_ms
        topology.declare()
        [order_sn] = place()
        settlement.settle([{"orderSn": order_sn, "status": 1, "attempt": 1}])
        sender.send_due()
        order = Order.objects.get(pk=order_sn)
        assert timedelta(milliseconds=delay_ms) <= order.close_at - order.created_at
        return order

    def is_closed(order):
        tasks.timers.receive(expired_timers(in_process))
        return Order.objects.get(pk=order.pk).status == OrderStatus.CLOSED

    open_shop(stock=10)
    for order in (declined_under(1500), declined_under(300)):
        wait_until(lambda order=order: is_closed(order))
        closed = Order.objects.get(pk=order.pk)
        assert closed.finished_at >= closed.close_at == order.close_at
    assert Goods.objects.values_list("stock", "frozen_stock").get() == (10, 0)
