"""`seckill replay`."""

import io
import json
import uuid
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.db.models.functions import Now

from orders import models as orders_models
from orders import tasks as orders_tasks
from orders.models import LocalMessage, MessageStatus
from orders.outbox import sender
from payments import models as payments_models
from payments import tasks as payments_tasks
from tests.faults.rig import PAY, RESULT, records_in
from tests.faults.selling import message, open_shop, place


@pytest.fixture
def shop(in_process):
    open_shop()
    return in_process


@pytest.fixture
def sent(shop):
    """Three orders whose requests were sent and lost."""
    order_sns = place(3)
    sender.send_due()
    shop.take(PAY)
    return order_sns


def replay(*arguments):
    out = io.StringIO()
    call_command("replay", *map(str, arguments), stdout=out)
    return out.getvalue()


def resent(shop):
    sender.send_due()
    return sorted(record["orderSn"] for record in records_in(shop.take(PAY)))


def test_replaying_a_paid_order_again_and_again_charges_it_once(rig):
    order = rig.new_order()
    rig.assert_paid_once(order)
    for _ in range(2):
        sent_before = rig.message(order).sent_time
        assert "1 request due" in rig.seckill("replay", "--order", order["orderSn"]).stdout
        rig.assert_paid_once(order)
        assert rig.message(order).sent_time > sent_before


def test_messages_are_chosen_by_number_or_by_message_id(shop, sent):
    assert replay("--message", message(sent[0]).id, f"{sent[2]}:pay:1") == "2 messages due to be sent again.\n"
    assert resent(shop) == [sent[0], sent[2]]


def test_a_filter_chooses_by_status_type_and_age_and_restores_the_tries(shop, sent):
    LocalMessage.objects.filter(business_key__in=sent[:2]).update(status=MessageStatus.NEEDS_ATTENTION, retry_count=5)
    LocalMessage.objects.filter(business_key__in=sent[1:]).update(created_time=Now() - timedelta(hours=3))

    assert replay("--status", "needs-attention", "--dry-run") == "Would send 2 messages again.\n"
    assert replay("--type", "reverse").startswith("0 messages")
    assert resent(shop) == []
    replay("--status", "needs-attention", "--older-than", "2h")
    assert resent(shop) == [sent[1]]
    assert (message(sent[1]).status, message(sent[1]).retry_count) == (MessageStatus.SENT, 0)
    replay("--type", "pay", "--newer-than", "2h")
    assert resent(shop) == [sent[0]]


def test_an_order_whose_request_is_gone_gets_it_anew_with_its_dead_letters(shop, sent):
    LocalMessage.objects.all().delete()
    bad = [json.dumps({"orderSn": order_sn, "status": 9}).encode() for order_sn in sent]
    orders_tasks.results.receive(bad)

    assert "1 dead letter of orders sent again" in replay("--order", sent[1].upper())
    assert (resent(shop), shop.take(RESULT)) == ([sent[1]], [bad[1]])


def test_dead_letters_go_back_to_their_queues_and_open_again_if_they_fail_again(shop):
    orders_tasks.results.receive([b"bad result"])
    payments_tasks.pay_requests.receive([b"bad request", b"discarded"])
    payments_models.DeadLetter.objects.filter(body=b"discarded").update(status="discarded")

    assert replay("--dead-letters").count("1 dead letter of") == 2
    assert replay("--dead-letters").count("0 dead letters of") == 2
    assert (shop.take(RESULT), shop.take(PAY)) == ([b"bad result"], [b"bad request"])

    letter = orders_models.DeadLetter.objects.get()
    assert letter.status == "replayed"
    replay("--dead-letter", letter.id, "--service", "orders")
    orders_tasks.results.receive(shop.take(RESULT))
    assert list(orders_models.DeadLetter.objects.values_list("status", "times_seen")) == [("open", 2)]


def test_it_says_what_it_cannot_see_without_the_payments_database(shop):
    without = {"SECKILL_PAYMENTS_DATABASE_URL": ""}
    done = shop.seckill("replay", "--dead-letters", env=without)
    assert "Not seen: the dead letters of payments, as SECKILL_PAYMENTS_DATABASE_URL is not set" in done.stdout

    done = shop.seckill("replay", "--dead-letters", "--service", "payments", env=without, check=False)
    assert (done.returncode, done.stderr) == (
        1,
        "Replaying dead letters needs SECKILL_PAYMENTS_DATABASE_URL to be set.\n",
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Say what to replay"),
        (["--message", "9" * 30], "There is no message"),
        (["--order", uuid.UUID(int=1)], "There is no order"),
        (["--order", "17"], "--order"),
        (["--dead-letter", "1"], "needs --service"),
        (["--dead-letter", "1", "--service", "payments"], "There is no payments dead letter 1"),
        (["--dead-letters", "--status", "sent"], "--status does not go with --dead-letters"),
        (["--service", "orders"], "--service does not go with messages"),
        (["--older-than", "10"], "such as 90s"),
    ],
)
def test_a_wrong_choice_is_refused_with_its_cause(databases, arguments, cause):
    with pytest.raises(CommandError, match=cause):
        replay(*arguments)


def test_one_unknown_id_replays_nothing(shop, sent):
    with pytest.raises(CommandError, match="There is no message nonsense"):
        replay("--message", message(sent[0]).id, "nonsense")
    assert resent(shop) == []
