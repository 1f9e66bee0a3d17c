"""Orders that wait for the provider's rate limit."""

from datetime import timedelta

import pytest
from django.db.models import F

from operations.monitoring import database_facts, summary
from orders.models import LocalMessage, MessageStatus
from orders.settling import changes
from orders.taking import intake
from payments.cards import calls, due, pacing, provider_state
from payments.cards.facts import provider_facts
from payments.models import Card, Checkout, ProviderCall
from payments.providers import provider
from tests.integration import by_hand


def rush(shop, goods_id, count):
    by_hand.item(goods_id, stock=count)
    orders = intake.place_orders([by_hand.order_for(goods_id, f"fan-{number}") for number in range(count)])
    shop.take_requests()
    return [order["orderSn"] for order in orders]


def serve(count):
    """The items whose pages are opened next."""
    found = due.find({ProviderCall.OPEN: count}, []).to_call
    calls.store([calls.make(provider(), row, provider_state.deployment()) for row in found], polling=False)
    return [row.goods_id for row in found]


def let_pass(seconds):
    gone = timedelta(seconds=seconds)
    Checkout.objects.update(reply_at=F("reply_at") - gone, due_at=F("due_at") - gone)
    LocalMessage.objects.update(next_retry_time=F("next_retry_time") - gone, created_time=F("created_time") - gone)


def overdue():
    """The requests that compensation would consider, and that the status would call late."""
    rows = LocalMessage.objects.filter(status__in=[MessageStatus.SENT, MessageStatus.NEEDS_ATTENTION])
    return rows.extra(where=["next_retry_time <= now()"]).count(), database_facts.orders_facts().unanswered.count


def test_items_take_turns_whenever_their_buyers_came(shop):
    rush(shop, 2, 40)
    assert serve(3) == [2] * 3
    rush(shop, 3, 3)
    rush(shop, 4, 1)
    assert serve(8) == [2, 3, 4, 2, 3, 2, 3, 2]
    assert provider_facts().queue_seconds == pytest.approx(33 / 1000)
    assert summary._provider_queue(provider_facts()).note == "33 calls wait for its rate limit"


def test_a_crowd_that_saves_cards_shares_the_pages_with_those_who_pay(monkeypatch):
    monkeypatch.setattr(pacing.RateLimit, "room", lambda limit: 100)
    crowd = [Card(call=ProviderCall.OPEN)] * 3 + [Checkout(call=ProviderCall.OPEN)] * 2
    assert [type(row) for row, _ in pacing.Pacing(25).start(crowd)] == [Checkout, Card, Checkout, Card, Card]


@pytest.mark.parametrize("orders", [1, 3])
def test_a_request_that_waits_is_neither_lost_nor_late_until_payments_falls_silent(shop, orders):
    rush(shop, 2, orders)
    notices = 0
    for _ in range(30):
        let_pass(10)
        notices += len(shop.settle(shop.take_results()))
        assert overdue() == (0, 0)
    assert notices <= 6 * orders
    shop.call()
    assert len(shop.take_results()) == orders  # They are lost.
    let_pass(400)
    assert overdue() == (1, orders)


def test_a_cancel_that_waits_is_not_late_but_one_that_payments_never_got_is(shop):
    [at_checkout] = rush(shop, 2, 1)
    shop.run()
    [waiting] = rush(shop, 3, 1)
    changes.cancel([at_checkout])
    shop.take_requests()
    changes.cancel([waiting])
    by_hand.send()
    let_pass(40)
    shop.settle(shop.take_results())
    late = LocalMessage.objects.filter(business_type="reverse").extra(where=["next_retry_time <= now()"])
    assert [str(message.business_key) for message in late] == [waiting]
