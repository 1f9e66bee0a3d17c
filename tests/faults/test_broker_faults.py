"""A broker that is down, empty, misrouted, full or silent."""

import json

import pytest

from common.messaging.outbox.models import MAX_TRIES
from common.protocol import topology
from orders.models import MessageStatus
from tests.faults.rig import CLOSE, PAY, RESULT
from tests.harness import wait_until
from tests.harness.faults import rabbitmqctl

TRICKLE = 10  # Buyers a second, during a long wait after which every one of them must be served.


def problems(rig):
    return {problem["name"] for problem in json.loads(rig.seckill("status", "--json").stdout)["problems"]}


def test_an_outage_longer_than_the_retry_budget_refuses_no_order_and_uses_no_try(rig):
    rig.take_down("payments", PAY)
    unanswered = rig.new_order()
    wait_until(lambda: rig.message(unanswered).status == MessageStatus.SENT)
    with rig.under_load(per_second=TRICKLE):
        rig.servers.broker.stop()
        unsent = rig.new_order()
        rig.stack["payments"].start()  # It must wait for the broker, too.
        for _ in range(MAX_TRIES + 1):  # Each backoff in turn has passed.
            ids = [rig.message(unanswered).id, rig.message(unsent).id]
            rig.sql("orders", "UPDATE local_message SET next_retry_time = now() WHERE id = ANY (%s)", [ids])
            rig.wait_for_buyers(5)
        assert (rig.message(unanswered).retry_count, rig.message(unsent).retry_count) == (0, 0)
        rig.servers.broker.start()

    rig.assert_paid_once(unanswered)
    rig.assert_paid_once(unsent)
    since = "SELECT max(retry_count) FROM local_message WHERE id >= %s"
    assert rig.value("orders", since, [rig.message(unanswered).id]) < MAX_TRIES


def test_a_broker_that_comes_back_empty_gets_its_topology_and_lost_requests_again(rig):
    rig.take_down("payments", PAY)
    lost = rig.new_order()
    wait_until(lambda: rig.message(lost).status == MessageStatus.SENT)
    with rig.under_load(per_second=TRICKLE):
        rig.servers.broker.wipe()
        topology.declare()  # Of the test process's own virtual host, which later tests need.
        rig.stack["payments"].start()
        rig.assert_new_orders_get_paid()

    rig.assert_paid_once(lost)
    assert rig.message(lost).retry_count > 0


def test_deleted_bindings_exchanges_and_queues_come_back(rig):
    with rig.under_load():
        with rig.channel() as channel:
            channel.queue_unbind(PAY, "order.exchange", "order.pay")
            channel.queue_unbind(CLOSE, "order.delay.process.exchange", "order.delay.process")
            channel.exchange_delete("pay.result.exchange")
        rig.assert_new_orders_get_paid()
        with rig.channel() as channel:
            channel.exchange_delete("order.exchange")
            channel.queue_delete(RESULT)
        rig.assert_new_orders_get_paid()


def test_a_memory_alarm_blocks_no_role_for_ever_and_shows_in_the_status(rig):
    beat_log = rig.log_from_now("beat")
    with rig.under_load(per_second=TRICKLE):
        rabbitmqctl(rig.servers.broker, "set_vm_memory_high_watermark", "absolute", "1000")
        try:
            wait_until(lambda: "Beat skips" in beat_log())
            rig.wait_for_buyers(10)
            stalled = rig.new_order()
            wait_until(lambda: {"broker_alarm", "backlog"} <= problems(rig), interval=2)
            assert rig.charges(stalled) == 0
        finally:
            rabbitmqctl(rig.servers.broker, "set_vm_memory_high_watermark", "0.6")
    rig.assert_paid_once(stalled)


def test_roles_give_up_connections_that_went_silent(rig):
    silent = [rig.to_broker[role] for role in ("payments", "beat", "web")]
    silent += [rig.to_database[role] for role in ("orders", "outbox", "beat", "web")]
    _go_silent_under_load(rig, silent)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_roles_recover_when_every_connection_goes_silent_at_once(rig):
    _go_silent_under_load(rig, rig.proxies)


def _go_silent_under_load(rig, proxies):
    with rig.under_load(per_second=TRICKLE):
        for proxy in proxies:
            proxy.silence()
            proxy.serve_newcomers()
        wait_until(lambda: problems(rig) & {"backlog", "overdue_replies"}, interval=2)
        rig.wait_for_buyers(50)
