"""Events on the queue: many at once, behind a raffle's losers, after the broker lost them, and after a restore."""

import json
import re
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import pytest
from django.db import connections
from django.db.models import F
from django.db.models.functions import Now

from common.databases import ORDERS, transactional
from common.protocol import topology
from orders import events, tasks
from orders.models import LocalMessage, MessageStatus
from orders.models.housekeeping import Mark
from orders.outbox import lost_events, retention, sender
from orders.settling import changes, settlement
from tests.faults.rig import records_in
from tests.faults.selling import open_shop, place, place_together
from tests.harness import wait_until

QUEUE = topology.EVENTS.queue


@pytest.fixture
def shop(in_process, settings):
    settings.ORDER_EVENTS = True
    topology.declare()
    in_process.purge_queues(QUEUE)
    open_shop()
    tasks.compensate.run()
    return in_process


def pay(order_sns):
    settlement.settle([{"orderSn": order_sn, "status": 0, "attempt": 1} for order_sn in order_sns])
    return order_sns


def send_all():
    wait_until(lambda: sender.send_due() == 0 and not LocalMessage.objects.filter(status=MessageStatus.PENDING))


def orders_heard_of(shop):
    send_all()
    return sorted(event["order"]["orderSn"] for event in records_in(shop.take(QUEUE)))


def lose_the_queue(shop):
    with shop.channel() as channel:
        channel.queue_delete(QUEUE)
    topology.declare()


def test_an_event_of_each_type_in_the_manual_reaches_the_queue(shop):
    manual = (Path(__file__).parents[2] / "docs" / "events.md").read_text()
    types = sorted(set(re.findall(r"`(order|entry|item)\.(\w+)`", manual)))
    transactional(ORDERS)(events.publish)([events.event(subject, str(uuid4()), 1, {}, what) for subject, what in types])
    send_all()
    assert sorted(event["type"] for event in records_in(shop.take(QUEUE))) == sorted(topology.EVENT_TYPES)


def test_the_events_of_one_transaction_are_claimed_as_one_row_and_each_can_be_found(shop):
    paid = pay(place_together(50))
    assert [claimed.kind for claimed in sender.claim_due()] == ["events"]
    LocalMessage.objects.update(next_retry_time=Now())
    send_all()
    stored = LocalMessage.objects.filter(business_type="event").order_by("id")
    assert records_in(shop.take(QUEUE)) == [row.content for row in stored]
    assert {str(row.business_key) for row in stored} == set(paid)


def purge_a_month_later():
    """Nothing has looked at the queue in that month, or it was never empty."""
    month = timedelta(days=30)
    LocalMessage.objects.update(**{name: F(name) - month for name in ("created_time", "updated_time", "sent_time")})
    Mark.objects.filter(name=lost_events.SEEN_EMPTY).update(at=F("at") - month)
    tasks.compensate.run()
    retention.purge_finished_messages()


@pytest.mark.parametrize("waiting_in", ["the outbox", "the queue"])
def test_retention_keeps_events_until_the_queues_consumer_has_taken_them(shop, waiting_in):
    paid = pay(place()) + pay(place_together(50))
    if waiting_in == "the queue":
        send_all()
    purge_a_month_later()
    send_all()
    retention.purge_finished_messages()

    lose_the_queue(shop)
    tasks.compensate.run()
    assert orders_heard_of(shop) == sorted(paid)
    purge_a_month_later()
    assert not LocalMessage.objects.filter(business_type="event")


def test_large_events_are_spread_over_bodies_that_the_broker_takes(shop, settings):
    settings.RECORDS_PER_MESSAGE = 2000
    document = {"status": "paid", "filler": "x" * 9000}
    transactional(ORDERS)(events.publish)([events.event("order", str(uuid4()), 2, document) for _ in range(2000)])
    assert sender.send_due() == 2000


def test_a_paid_order_overtakes_the_losers_that_wait_in_the_queue(shop, settings):
    settings.RECORDS_PER_MESSAGE = 1
    losers = [events.event("entry", str(uuid4()), 2, {"status": "ended"}) for _ in range(100)]
    transactional(ORDERS)(events.publish)(losers)
    send_all()
    pay(place())
    send_all()
    types = [json.loads(body)["type"] for body in shop.take(QUEUE)]
    assert len(types) == 101
    assert types.index("order.paid") <= 1


def test_events_that_were_lost_with_their_queue_are_sent_again_once(shop):
    paid = pay(place()) + pay(place_together(50))
    send_all()
    tasks.compensate.run()
    lose_the_queue(shop)

    tasks.compensate.run()
    assert orders_heard_of(shop) == sorted(paid)
    tasks.compensate.run()
    assert orders_heard_of(shop) == []


def test_a_loss_brings_back_what_waited_for_hours_but_not_what_was_consumed_before(shop):
    def let_hours_pass():
        LocalMessage.objects.update(sent_time=F("sent_time") - timedelta(hours=2))
        Mark.objects.update(at=F("at") - timedelta(hours=2))
        tasks.compensate.run()

    consumed = pay(place())
    assert orders_heard_of(shop) == consumed
    let_hours_pass()
    waiting = pay(place())
    send_all()
    let_hours_pass()
    lose_the_queue(shop)
    tasks.compensate.run()
    assert orders_heard_of(shop) == waiting


def test_a_sender_that_wakes_after_a_loss_cannot_finish_an_event_that_its_successor_failed_to_send(shop):
    paid = pay(place())
    confirmed_before_the_loss = sender.claim_due()
    LocalMessage.objects.update(next_retry_time=Now())
    successors = sender.claim_due()
    sender.mark_sent(confirmed_before_the_loss)
    with shop.channel() as channel:
        channel.queue_declare("full", exclusive=True, arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
        channel.queue_bind("full", topology.EVENTS.exchange, "#")
        assert sender.deliver(successors) == 0
    shop.purge_queues(QUEUE)
    assert orders_heard_of(shop) == paid


def test_after_a_restore_another_outcome_has_another_id_and_outranks_what_came_before(shop):
    def run_on_the_server(statement):
        connections.close_all()
        with shop.servers.postgres.connect() as server:
            server.execute(statement)

    [order_sn] = place()
    name, owner = f"{shop.name}_orders", connections[ORDERS].settings_dict["USER"]
    disconnect = f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = '{name}'"
    run_on_the_server(disconnect)
    run_on_the_server(f"CREATE DATABASE backup_of_events TEMPLATE {name} OWNER {owner}")
    changes.refund(pay([order_sn]))
    send_all()
    before = records_in(shop.take(QUEUE))

    run_on_the_server(f"DROP DATABASE {name} WITH (FORCE)")
    run_on_the_server(f"ALTER DATABASE backup_of_events RENAME TO {name}")
    settlement.settle([{"orderSn": order_sn, "status": 1, "attempt": 1}])
    send_all()
    [after] = records_in(shop.take(QUEUE))

    assert [(event["type"], event["version"]) for event in [*before, after]] == [
        ("order.paid", 2),
        ("order.reversing", 3),
        ("order.pay_failed", 2),
    ]
    assert after["eventId"] not in {event["eventId"] for event in before}
    assert after["epoch"] > before[-1]["epoch"]
