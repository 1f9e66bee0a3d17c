"""What an operator sees of a card sale."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.db.models.functions import Now

from common.databases import PAYMENTS
from common.postgres.leases import Lease
from operations.models import Notice
from operations.monitoring import alerts, metrics, report
from operations.monitoring.status import gather
from operations.timeline import trace
from orders.models import Goods, LocalMessage
from orders.settling import changes
from payments.cards import provider_state
from payments.models import Checkout
from sandbox.stripe_stand_in import Outage
from tests.integration import by_hand
from tests.integration.admin.support import ITEMS, LEDGER, MESSAGES, ORDERS, Operator, form_of, notices


@pytest.fixture
def operator(shop):
    return Operator(User.objects.create_user("olga", is_staff=True, is_superuser=True))


@pytest.fixture
def status(settings):
    """The status once every message is an hour old. No worker runs here, so the broker is left out."""

    def an_hour_later():
        LocalMessage.objects.update(created_time=Now() - timedelta(hours=1))
        urls, settings.BROKER_URLS = settings.BROKER_URLS, []
        try:
            return gather()
        finally:
            settings.BROKER_URLS = urls

    return an_hour_later


def story(order_sn):
    return ", ".join(event.what for event in trace(order_sn).events if event.what != "sent")


def test_a_buyer_at_checkout_is_no_problem(shop, status):
    order_sn = shop.check_out()
    timeline = trace(order_sn)
    assert (timeline.outcome, timeline.not_seen) == ("At checkout: 10.00 USD to pay. It holds its units.", [])
    assert [step.partition(",")[0] for step in timeline.waiting_for] == ["The buyer to pay on the provider's page"]
    found = status()
    assert found.problems == []
    assert any(line.split()[:3] == ["At", "checkout", "1"] for line in report.lines(found))
    assert b"seckill_orders_at_checkout 1.0" in metrics.exposition(found)


def test_a_buyer_who_leaves_and_pays_too_late(shop, operator):
    order_sn = shop.check_out()
    shop.pass_deadline(order_sn)
    assert trace(order_sn).waiting_for == ["An outbox worker to hand its expire request to the broker."]
    shop.run()
    intent = shop.pay(order_sn, even_if_expired=True)
    shop.hear()
    assert story(order_sn) == "placed, checkout, expiring, voided, closed, paid late, refunded"
    assert trace(order_sn).outcome == "Closed unpaid, when its time to pay had ended. 10.00 USD has been refunded."
    messages = operator.get(MESSAGES, {"q": order_sn}).text
    assert all(f'field-what">{name}<' in messages for name in ("pay request 1", "checkout timer", "expire request"))
    ledger = operator.get(LEDGER, {"user_id": "ann"})
    assert all(amount in ledger.text for amount in ("10.00 USD not moved", "-10.00 USD by card", "+10.00 USD by card"))
    assert {entry.balance_after for entry in ledger.context["cl"].result_list} == {0}
    assert operator.listed("/admin/payments/checkout/", q=intent) == [f"{order_sn}, attempt 1"]


def test_a_failed_refund_shows_its_cause_and_is_retried_by_a_button(shop, operator, status):
    order_sn, _ = shop.buy()
    page = f"{ORDERS}{order_sn}/change/"
    assert "Retry the refund" not in operator.get(page).text
    shop.account.new_refunds = "failed"
    changes.refund([order_sn])
    shop.run()
    assert "because a refund failed: expired_or_canceled_card." in operator.get(page).text
    assert "Retry the refund" in operator.get(page).text
    assert [problem.name for problem in status().problems] == ["refund_failed"]
    assert operator.listed(ORDERS, trouble="refund_failed") == [order_sn]

    shop.account.new_refunds = "succeeded"
    assert "done for 1 order" in notices(operator.act(ORDERS, "retry_refund", order_sn))
    assert "It has no failed refund." in notices(operator.act(ORDERS, "retry_refund", order_sn))
    shop.run()
    assert (trace(order_sn).outcome, status().problems) == ("Refunded: 10.00 USD.", [])


def test_the_alert_of_a_failed_refund_stays_while_the_payments_database_is_out_of_sight(shop, databases):
    def told():
        alerts.watch()
        return list(Notice.objects.filter(name="refund_failed").order_by("id").values_list("firing", flat=True))

    order_sn, _ = shop.buy()
    shop.account.new_refunds = "failed"
    changes.refund([order_sn])
    shop.run()
    assert told() == [True]
    with databases.connect("payments") as db, db.transaction():
        db.execute("LOCK TABLE checkout")
        assert told() == [True]
    shop.account.new_refunds = "succeeded"
    changes.refund([order_sn])
    shop.run()
    assert told() == [True, False]


def test_a_pending_refund_is_neither_failed_nor_overdue(shop, operator, status):
    order_sn, _ = shop.buy()
    shop.account.new_refunds = "pending"
    changes.refund([order_sn])
    shop.run()
    assert trace(order_sn).outcome.endswith("10.00 USD is on its way back: insufficient_funds.")
    assert trace(order_sn).waiting_for == ["The provider to finish the refund."]
    assert (status().problems, operator.listed(ORDERS, trouble="stuck")) == ([], [])


def test_a_partial_refund_and_a_dispute_made_at_the_provider(shop, operator):
    order_sn, intent = shop.buy()
    shop.account.refund(intent, 400)
    shop.hear()
    dispute = shop.account.dispute(intent)
    shop.hear()
    assert trace(order_sn).outcome == "Paid: 10.00 USD. 4.00 USD has been refunded. The buyer disputes the payment."
    assert operator.listed(ORDERS, trouble="disputed") == [order_sn]
    shop.account.close_dispute(dispute["id"], "won")
    shop.hear()
    assert story(order_sn).endswith("settled, refunded, disputed, dispute won")
    assert "Asked to refund 6.00 USD" in notices(operator.act(ORDERS, "refund", order_sn))


def test_a_provider_that_is_down_is_named_as_the_cause(shop, operator, status):
    shop.stripe.api.outage = next(outage for outage in Outage if outage != Outage.SLOW)
    order_sn = by_hand.place()
    shop.run(rounds=6)
    Lease(PAYMENTS, provider_state.LEASE_JOB, 3600).take()
    provider, overdue = status().problems
    assert (provider.name, overdue.name) == ("provider", "overdue_replies")
    assert "payment provider" in provider.text
    [step] = trace(order_sn).waiting_for
    assert step.startswith("The payments worker's `open` call to the provider. Last error: ")
    assert operator.get(f"/admin/payments/checkout/{Checkout.objects.get().pk}/change/").status_code == 200


def test_a_price_that_cannot_be_charged_is_an_error_of_its_field(operator):
    page = f"{ITEMS}1/change/"
    refused = operator.post(page, form_of(operator.get(page)) | {"price": "0.10", "name": "Kept"})
    assert refused.context["adminform"].form.errors == {"price": ["Stripe charges no less than 0.50 USD"]}
    assert (form_of(refused)["name"], Goods.objects.get().price) == (["Kept"], 10)
