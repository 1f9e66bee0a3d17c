"""One outbox row for the orders of one intake transaction."""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.db.models.functions import Now

from common.databases import ORDERS, query
from operations.audit import orders_side
from operations.timeline import trace
from orders import tasks
from orders.models import LocalMessage, MessageStatus, tallies
from orders.outbox import sender
from orders.settling import changes, settlement
from tests.faults.rig import PAY, records_in
from tests.faults.selling import message, open_shop, place, place_together
from tests.harness import wait_until

WAITING_FOR_ME = "SELECT pid FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))"


@pytest.fixture
def shop(in_process):
    open_shop()
    return in_process


def sent(shop):
    sender.send_due()
    return sorted(record["orderSn"] for record in records_in(shop.take(PAY)))


def answer(status, *order_sns):
    settlement.settle([{"orderSn": sn, "status": status, "attempt": 1, "errorMessage": "why"} for sn in order_sns])


def shared():
    return LocalMessage.objects.values_list("status", "open_records").get(business_type="pays")


def test_its_records_are_those_that_rows_of_their_own_would_carry(shop):
    place(), place_together(2)
    sender.send_due()

    alone, *together = [record | {"orderSn": "", "timestamp": 0} for record in records_in(shop.take(PAY))]

    assert (together, LocalMessage.objects.count()) == ([alone, alone], 2)


def test_one_record_to_a_message_keeps_a_row_for_each_order(shop, settings):
    settings.RECORDS_PER_MESSAGE = 1

    order_sns = place_together(3)

    assert sorted(LocalMessage.objects.values_list("message_id", flat=True)) == [f"{sn}:pay:1" for sn in order_sns]


def test_each_order_counts_it_down_once_whatever_moves_it(shop):
    paid, declined, cancelled, last = place_together(4)
    changes.cancel([cancelled])
    assert sent(shop) == [paid, declined, last]

    for _ in range(2):
        answer(0, paid, paid, cancelled)
        answer(1, declined)
    changes.refund([paid])
    changes.cancel([declined])
    assert shared() == (MessageStatus.SENT, 1)
    assert (message(declined).status, message(declined).last_error) == (MessageStatus.FAILED, "why")

    answer(0, last)
    assert shared() == (MessageStatus.SUCCEEDED, 0)


def test_a_cancel_that_holds_it_during_the_confirm_gets_no_neighbour_sent_twice(shop):
    cancelled, waiting = place_together(2)
    claimed = sender.claim_due()

    def deliver():
        with closing(connection):
            sender.deliver(claimed)

    with ThreadPoolExecutor(1) as another_process, transaction.atomic():
        changes.cancel([cancelled])
        delivering = another_process.submit(deliver)
        wait_until(lambda: delivering.done() or query(ORDERS, WAITING_FOR_ME))
    delivering.result()

    assert shared() == (MessageStatus.SENT, 1)
    shop.take(PAY)
    LocalMessage.objects.update(next_retry_time=Now())
    assert waiting not in sent(shop)


def test_only_its_unanswered_orders_are_resent_and_then_have_rows_of_their_own(shop):
    answered, *lost = place_together(3)
    sent(shop)
    LocalMessage.objects.update(sent_time=Now() - timedelta(minutes=5), next_retry_time=Now())
    [later] = place()
    sent(shop)
    answer(0, answered, later)
    tallies.flush()

    tasks.compensate.run()

    assert sent(shop) == lost
    assert shared() == (MessageStatus.SUCCEEDED, 0)
    assert [(message(sn).status, message(sn).retry_count) for sn in lost] == [(MessageStatus.SENT, 1)] * 2
    assert list(orders_side.findings()) == []
    answer(0, *lost)
    assert set(LocalMessage.objects.values_list("status", flat=True)) == {MessageStatus.SUCCEEDED}


@pytest.mark.parametrize("paid", [False, True])
def test_replay_finds_one_orders_request_in_it(shop, paid):
    order_sns = place_together(3)
    sent(shop)
    answer(0, *order_sns * paid)

    call_command("replay", "--message", f"{order_sns[1]}:pay:1", stdout=io.StringIO())
    assert sent(shop) == [order_sns[1]]

    call_command("replay", "--message", message(order_sns[0], "pays:1").id, stdout=io.StringIO())
    assert sent(shop) == order_sns


def test_the_audit_and_the_timeline_find_each_orders_request_in_it(shop):
    paid, waiting = place_together(2)
    sent(shop)
    answer(0, paid)

    assert list(orders_side.findings()) == []
    assert [event.what for event in trace(waiting).events] == ["placed", "sent"]
    assert (len(trace(waiting).waiting_for), trace(paid).waiting_for) == (1, [])

    LocalMessage.objects.update(status=MessageStatus.SUCCEEDED)
    assert [finding.subject for finding in orders_side.findings()] == [waiting]


def test_an_order_that_was_replayed_and_then_cancelled_is_never_charged(shop):
    cancelled, other = place_together(2)
    call_command("replay", "--order", cancelled, stdout=io.StringIO())

    changes.cancel([cancelled])

    assert sent(shop) == [other]
