"""What an order's admin pages say when its refunds fail, or wait for a dispute."""

from tests.integration.admin.conftest import operator, staff  # noqa: F401
from tests.integration.admin.support import ORDERS, notices
from tests.integration.admin.test_orders import agree, page, review
from tests.integration.by_hand import adjust


def refunds_on(shown):
    return [cells[:3] for cells in shown.context["refunds"]]


def test_a_failed_partial_refund_is_owed_until_it_is_paid_by_other_means(shop, operator):  # noqa: F811
    order_sn, _ = shop.buy()
    shop.account.new_refunds = "failed"
    adjust(order_sn, "4.00")
    shop.run()
    assert "4.00 USD owed" in operator.get(ORDERS, {"trouble": "refund_failed"}).text

    asked = review(operator, order_sn, refund="4.00", paid_outside="on")
    assert all(part in asked.text for part in ("So far: 4.00 USD owed.", "No money moves."))
    agree(operator, order_sn, asked)
    shop.run()

    assert operator.listed(ORDERS, trouble="refund_failed") == []
    assert refunds_on(page(operator, order_sn)) == [
        ("4.00 USD", "failed: expired_or_canceled_card", "the shop, in adjustment 1"),
        ("4.00 USD", "succeeded", "the shop, by other means, in adjustment 2"),
    ]


def test_a_retry_says_what_went_back_and_what_it_sends(shop, operator):  # noqa: F811
    order_sn, intent = shop.buy()
    shop.account.refund(intent, 300)
    shop.hear()
    shop.account.new_refunds = "failed"
    operator.act(ORDERS, "refund", order_sn)
    shop.run()
    assert "refund_failed: expired_or_canceled_card" in operator.get(ORDERS).text

    asked = operator.choose(ORDERS, "retry_refund", order_sn)
    assert all(part in asked.text for part in ("So far: 3.00 USD refunded, 7.00 USD owed.", "7.00 USD goes back now."))
    shop.account.new_refunds = "succeeded"
    assert "Asked to refund 7.00 USD again." in notices(operator.confirm(ORDERS, asked))
    assert "It has no failed refund." in notices(operator.confirm(ORDERS, asked))
    shop.run()
    assert refunds_on(page(operator, order_sn)) == [
        ("3.00 USD", "succeeded", "someone at the provider"),
        ("7.00 USD", "failed: expired_or_canceled_card", "the shop"),
        ("7.00 USD", "succeeded", "the shop"),
    ]


def test_a_refund_during_a_dispute_promises_nothing_now(shop, operator):  # noqa: F811
    order_sn, intent = shop.buy()
    shop.account.refund(intent, 400)
    shop.account.dispute(intent)
    shop.hear()
    asked = operator.choose(ORDERS, "refund", order_sn).text
    assert "So far: 4.00 USD refunded, 10.00 USD taken by a dispute." in asked
    assert "Nothing goes back now. If the shop wins the dispute, 6.00 USD goes back then." in asked
