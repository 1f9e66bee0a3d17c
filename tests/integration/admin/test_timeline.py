import json
from decimal import Decimal

from django.db.models.functions import Now

from common.messaging import dead_letters
from common.messaging.records import Rejected
from operations.timeline import trace
from orders.models import LocalMessage, Order
from orders.outbox import sender
from orders.settling import changes, closing, settlement
from payments import accounts
from payments import models as payments
from tests.integration.admin.support import ORDERS, answer, decide, declined, item, paid, placed

UNKNOWN = "01900000-0000-7000-8000-000000000000"


def story(order_sn):
    return " ".join(event.what for event in trace(order_sn).events)


def waits(order_sn):
    return " ".join(trace(order_sn).waiting_for)


def test_an_order_says_at_each_step_what_it_waits_for(databases):
    item()
    accounts.top_up("ann", Decimal(10))
    order_sn = placed()
    assert "An outbox worker" in waits(order_sn)
    sender.send_due()
    assert "The payment service to answer its pay request 1" in waits(order_sn)
    LocalMessage.objects.update(status=5, retry_count=5)
    assert "needs attention" in waits(order_sn)
    results = decide(order_sn)
    assert "arrive through pay.result.queue" in waits(order_sn)
    settlement.settle(results)
    assert (story(order_sn), waits(order_sn)) == ("placed resent charged settled", "")
    assert trace(order_sn).outcome == "Paid: 10.00."


def test_a_declined_retried_and_refunded_order(databases):
    item()
    order_sn = declined("ann")
    assert "The buyer to pay again" in waits(order_sn)
    accounts.top_up("ann", Decimal(10))
    sender.send_due()
    changes.pay_again([order_sn])
    answer(order_sn, "pay:2")
    changes.refund([order_sn])
    answer(order_sn, "reverse:1")
    assert story(order_sn) == (
        "placed sent declined settled sent retried sent charged settled reversing sent refunded reversed"
    )
    assert trace(order_sn).not_seen == []


def test_outcomes_outlive_the_messages(databases):
    item()
    sold, timed_out, cancelled = paid(), declined(), placed()
    Order.objects.filter(pk=timed_out).update(close_at=Now())
    assert "An orders worker to close it" in waits(timed_out)
    closing.close([{"orderSn": timed_out}])
    changes.cancel([cancelled])
    answer(cancelled, "reverse:1")
    LocalMessage.objects.all().delete()
    assert [(story(sn), trace(sn).outcome, waits(sn)) for sn in (sold, timed_out, cancelled)] == [
        ("placed charged settled", "Paid: 10.00.", ""),
        ("placed declined closed", "Closed unpaid, after a decline: user_not_found.", ""),
        ("placed voided closed", "Closed unpaid, by a cancel.", ""),
    ]
    assert "purged" in trace(sold).not_seen[0]


def test_a_message_that_failed_to_leave_is_not_called_sent(databases):
    item()
    order_sn = placed()
    LocalMessage.objects.update(business_type="odd")
    sender.send_due()
    assert story(order_sn) == "placed not sent"
    assert "unknown message type" in waits(order_sn)


def test_an_order_that_nothing_moves_asks_for_a_replay_which_then_shows(operator):
    item()
    order_sn = placed()
    LocalMessage.objects.all().delete()
    assert "An operator to replay the order" in operator.get(f"{ORDERS}{order_sn}/change/").text
    page = operator.choose(ORDERS, "replay", order_sn, from_detail=1).text
    assert "olga: Replayed." in page
    assert "An outbox worker" in page


def test_the_command_tells_dead_letters_and_keeps_control_characters_off_the_terminal(databases):
    item()
    order_sn = paid()
    letters = [Rejected(b"1", "odd \x1b[2J", order_sn), Rejected(b"2", "stray", UNKNOWN)]
    dead_letters.keep(payments.DeadLetter, "order.pay.queue", letters)
    told = databases.seckill("trace", order_sn.upper()).stdout
    assert [line.split()[3] for line in told.splitlines()[1:6]] == ["placed", "sent", "charged", "settled", "dead"]
    assert r"odd \x1b[2J" in told
    assert "Waiting for: An operator to replay or discard dead letter" in told

    stray = databases.seckill("trace", UNKNOWN, "--json", check=False)
    assert [event["what"] for event in json.loads(stray.stdout)["events"]] == ["dead letter"]
    assert (stray.returncode, stray.stderr) == (1, f"CommandError: There is no order {UNKNOWN}.\n")
    mistyped = databases.seckill("trace", "17", check=False)
    assert (mistyped.returncode, mistyped.stderr.count("\n")) == (1, 1)
