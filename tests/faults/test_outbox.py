"""The sender's and the compensator's promises, step by step on the real servers."""

import json
from datetime import timedelta

import pytest
from django.db.models.functions import Now
from django.utils import timezone

from common.messaging.publisher import publisher
from orders import tasks as orders_tasks
from orders.models import Goods, LocalMessage, MessageStatus, Tally, tallies
from orders.outbox import compensator, kinds, outbox, sender
from orders.settling import changes, settlement
from payments import tasks as payments_tasks
from payments.models import User
from tests.faults.rig import PAY, RESULT, REVERSE, records_in
from tests.faults.selling import message, open_shop, place


@pytest.fixture
def shop(in_process):
    open_shop()
    return in_process


def make_due():
    LocalMessage.objects.update(next_retry_time=Now())


def test_a_claimed_message_is_left_alone_until_its_lease_expires(shop):
    [order_sn] = place()
    assert len(sender.claim_due()) == 1
    assert sender.send_due() == 0

    make_due()
    assert sender.send_due() == 1
    assert [record["orderSn"] for record in records_in(shop.take(PAY))] == [order_sn]
    assert (message(order_sn).status, message(order_sn).retry_count) == (MessageStatus.SENT, 0)


def test_a_sender_that_wakes_after_its_lease_and_a_lost_connection_charges_nobody_twice(shop):
    [order_sn] = place()
    frozen_with = sender.claim_due()
    make_due()
    assert sender.send_due() == 1
    payments_tasks.pay_requests.receive(shop.take(PAY))
    orders_tasks.results.receive(shop.take(RESULT))

    publisher.close()
    assert sender.deliver(frozen_with) == 1
    payments_tasks.pay_requests.receive(shop.take(PAY))
    orders_tasks.results.receive(shop.take(RESULT))
    assert message(order_sn).status == MessageStatus.SUCCEEDED
    assert (User.objects.get().balance, Goods.objects.get().sold) == (999_990, 1)


def test_a_short_reply_timeout_leaves_the_broker_time_to_confirm(shop, settings):
    settings.REPLY_TIMEOUT_SECONDS = 0.001
    [order_sn] = place()
    sender.claim_due()
    assert message(order_sn).next_retry_time - message(order_sn).sent_time == timedelta(seconds=2)


def test_a_reply_that_overtakes_the_confirm_is_not_overwritten(shop):
    [order_sn] = place()
    claimed = sender.claim_due()
    settlement.settle([{"orderSn": order_sn, "status": 0, "attempt": 1}])
    sender.deliver(claimed)
    assert message(order_sn).status == MessageStatus.SUCCEEDED


def test_one_orders_messages_first_leave_in_the_order_written(shop):
    [order_sn, other] = place(2)
    settlement.settle([{"orderSn": order_sn, "status": 1, "attempt": 1}])
    changes.pay_again([order_sn])

    first = sender.claim_due()
    assert {(claim.key, claim.kind) for claim in first} == {(order_sn, "delay"), (other, "pay")}
    assert sender.claim_due() == []  # Not even for a second sender, while the first is at work.
    sender.deliver(first)
    [second] = sender.claim_due()
    assert (second.key, json.loads(second.record)["attempt"]) == (order_sn, 2)


def test_a_returned_message_is_not_marked_sent_and_its_binding_is_declared_again(shop):
    place()
    sender.send_due()
    shop.take(PAY)
    with shop.channel() as channel:
        channel.queue_unbind(PAY, "order.exchange", "order.pay")
    [order_sn] = place()

    assert sender.send_due() == 0
    assert (message(order_sn).status, message(order_sn).retry_count) == (MessageStatus.PENDING, 0)
    assert "no queue is bound" in message(order_sn).last_error
    make_due()
    assert sender.send_due() == 1
    assert [record["orderSn"] for record in records_in(shop.take(PAY))] == [order_sn]


def test_a_nacked_message_is_not_marked_sent_but_its_neighbour_is(shop):
    [refused, cancelled] = place(2)
    changes.cancel([cancelled])
    with shop.channel() as channel:
        full = {"x-max-length": 0, "x-overflow": "reject-publish"}
        channel.queue_declare("full", exclusive=True, arguments=full)
        channel.queue_bind("full", "order.exchange", "order.pay")
        assert sender.send_due() == 1

    assert message(refused).status == MessageStatus.PENDING
    assert "refused" in message(refused).last_error
    assert (message(cancelled, "reverse:1").status, shop.depth(REVERSE)) == (MessageStatus.SENT, 1)


def test_a_backlog_is_not_resent_but_a_request_overtaken_by_a_later_answer_is(shop):
    [lost] = place()
    sender.send_due()
    LocalMessage.objects.update(sent_time=Now() - timedelta(minutes=5))
    [answered, waiting] = place(2)
    sender.send_due()
    make_due()
    assert compensator.resend_unanswered() == 0

    settlement.settle([{"orderSn": answered, "status": 0, "attempt": 1}])
    tallies.flush()
    Tally.objects.all().delete()  # They are for display, and decide nothing.
    assert compensator.resend_unanswered() == 1
    assert (message(lost).retry_count, message(waiting).retry_count) == (1, 0)


def test_the_pause_between_resends_doubles_with_jitter_up_to_a_limit(shop, settings):
    order_sns = place(10)
    sender.send_due()
    outbox.marks.move_forward(kinds.PAY.answered_mark, timezone.now() + timedelta(days=1))
    for timeouts in (2, 4, 8, 16, 16, 16):
        make_due()
        assert compensator.resend_unanswered() == 10
        pauses = {(row.next_retry_time - row.sent_time).total_seconds() for row in map(message, order_sns)}
        assert len(pauses) > 1
        assert all(0.75 <= pause / timeouts / settings.REPLY_TIMEOUT_SECONDS <= 1 for pause in pauses)
