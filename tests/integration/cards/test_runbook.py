"""The runbook's steps after a card sale, done in the admin as it words them."""

import pytest
from django.contrib.auth.models import User

from operations.monitoring.status import gather
from operations.timeline import trace
from orders.items import catalog
from tests.integration import by_hand
from tests.integration.admin.support import ORDERS, Operator, notices

CHECKOUTS = "/admin/payments/checkout/"


@pytest.fixture
def operator(shop):
    return Operator(User.objects.create_user("olga", is_staff=True, is_superuser=True))


@pytest.fixture
def adjust(shop, operator):
    """Fill in the order's form, say yes, and let payments do its part. Returns the page that followed."""

    def fill_in(order_sn, **fields):
        url = f"{ORDERS}{order_sn}/adjust/"
        asked = operator.confirm(url, operator.get(f"{ORDERS}{order_sn}/change/"), **fields)
        page = operator.confirm(url, asked, confirmed="Yes").text
        shop.run()
        return page

    return fill_in


@pytest.fixture
def problems(settings):
    def without_the_broker():
        urls, settings.BROKER_URLS = settings.BROKER_URLS, []
        try:
            return [problem.name for problem in gather().problems]
        finally:
            settings.BROKER_URLS = urls

    return without_the_broker


def checkout_states(operator):
    cl = operator.get(CHECKOUTS).context["cl"]
    return [cl.model_admin.state_now(row) for row in cl.result_list]


def test_a_wrong_size_then_a_damaged_item_then_its_money(shop, operator, adjust):
    order_sn, intent = shop.buy()
    by_hand.item(2, stock=1)
    for typed in ("ann", intent, order_sn[-8:]):
        assert list(operator.found(q=typed)) == ["orders", "checkouts", "ledger"]

    adjust(order_sn, quantity_1=1, restock_1="on", replace_with_1=2)
    assert (by_hand.counts(1), by_hand.counts(2)) == ((1, 0, 0), (0, 0, 1))
    assert "Only 0 left" in adjust(order_sn, quantity_2=1, replace_with_2=2)
    catalog.restock(2, 1)
    adjust(order_sn, quantity_2=1, replace_with_2=2)
    assert (by_hand.counts(2), checkout_states(operator)) == ((0, 0, 2), ["Paid"])

    adjust(order_sn, refund="2.00")
    assert checkout_states(operator) == ["Refunded in part"]
    shop.assert_in_order({order_sn: 800})
    adjust(order_sn, quantity_2=1, refund="8.00")
    assert (by_hand.status(order_sn), by_hand.counts(2)) == ("refunded", (0, 0, 2))
    assert checkout_states(operator) == ["Refunded"]
    shop.assert_in_order()


@pytest.mark.parametrize("asked_for_all", [False, True])
@pytest.mark.parametrize("outcome", ["won", "lost"])
def test_a_chargeback(shop, operator, adjust, problems, outcome, asked_for_all):
    order_sn, intent = shop.buy()
    dispute = shop.account.dispute(intent)
    shop.hear()
    assert operator.listed(ORDERS, trouble="disputed") == [order_sn]
    assert by_hand.order(order_sn)["netAmount"] == "0.00"
    assert "Nothing can be refunded until the dispute is decided." in adjust(order_sn, refund="1.00")
    if asked_for_all:
        assert "once the dispute is decided" in notices(operator.act(ORDERS, "refund", order_sn))
        shop.run()
    assert [step.partition(".")[0] for step in trace(order_sn).waiting_for] == ["The dispute to be decided"]

    shop.account.close_dispute(dispute["id"], outcome)
    shop.hear()

    assert (trace(order_sn).waiting_for, problems()) == ([], [])
    if outcome == "lost":
        assert "charged back" in trace(order_sn).outcome
        assert (by_hand.counts(), checkout_states(operator)) == ((0, 0, 1), ["Charged back"])
        adjust(order_sn, quantity_1=1, restock_1="on")
        assert by_hand.counts() == (1, 0, 0)
    else:
        assert by_hand.status(order_sn) == ("refunded" if asked_for_all else "paid")
    shop.assert_in_order(None if outcome == "won" else {})


@pytest.mark.parametrize("remedy", ["again", "by other means"])
@pytest.mark.parametrize("amount", ["4.00", "10.00"])
def test_a_failed_refund(shop, operator, adjust, problems, amount, remedy):
    order_sn, _ = shop.buy()
    is_whole = amount == "10.00"
    shop.account.new_refunds = "failed"
    operator.act(ORDERS, "refund", order_sn) if is_whole else adjust(order_sn, refund=amount)
    shop.run()
    assert (operator.listed(ORDERS, trouble="refund_failed"), problems()) == ([order_sn], ["refund_failed"])
    assert "expired_or_canceled_card" in trace(order_sn).outcome

    shop.account.new_refunds = "succeeded"
    if is_whole and remedy == "again":
        operator.act(ORDERS, "retry_refund", order_sn)
        shop.run()
    else:
        adjust(order_sn, refund=amount, paid_outside="on" * (remedy != "again"))

    assert by_hand.order(order_sn)["refundedAmount"] == amount
    assert (operator.listed(ORDERS, trouble="refund_failed"), problems(), trace(order_sn).waiting_for) == ([], [], [])
    shop.assert_in_order({order_sn: 1000} if remedy != "again" else {} if is_whole else {order_sn: 600})


def test_an_adjustment_that_refunded_everything_and_fails_days_later(shop, operator, adjust, problems):
    order_sn, intent = shop.buy()
    adjust(order_sn, refund="10.00")
    [refund] = shop.account.of_intent("refund", intent)
    shop.account.update_refund(refund["id"], "failed")
    shop.hear()
    [step] = trace(order_sn).waiting_for
    assert "to refund 10.00 USD again" in step

    operator.act(ORDERS, "retry_refund", order_sn)
    shop.run()

    assert (by_hand.order(order_sn)["refundedAmount"], problems(), trace(order_sn).waiting_for) == ("10.00", [], [])
    shop.assert_in_order()


def test_a_failed_refund_of_a_payment_on_a_declined_attempt(shop, operator, adjust, problems):
    order_sn = shop.check_out()
    shop.account.expire(shop.session(order_sn)["id"])
    shop.hear()
    shop.account.new_refunds = "failed"
    shop.pay(order_sn, even_if_expired=True)
    shop.hear()
    assert (operator.listed(ORDERS, trouble="refund_failed"), problems()) == ([order_sn], ["refund_failed"])
    assert checkout_states(operator) == ["Refund failed"]

    shop.account.new_refunds = "succeeded"
    adjust(order_sn, refund="10.00")

    assert (operator.listed(ORDERS, trouble="refund_failed"), problems()) == ([], [])
    shop.assert_in_order()


def test_units_of_an_order_that_was_refunded_at_the_provider_go_back_on_sale(shop, adjust):
    order_sn, intent = shop.buy()
    shop.account.refund(intent, 1000)
    shop.hear()
    assert (by_hand.status(order_sn), by_hand.counts()) == ("refunded", (0, 0, 1))
    adjust(order_sn, quantity_1=1, restock_1="on")
    assert by_hand.counts() == (1, 0, 0)
    shop.assert_in_order()
