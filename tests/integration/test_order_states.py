"""The state table, row by row."""

import json

import pytest

from orders.settling import changes, closing, settlement
from tests.integration import by_hand
from tests.integration.by_hand import balance, counts, deliver, messages, run_until_quiet, send, status


@pytest.fixture(autouse=True)
def _item(databases):
    by_hand.item(stock=10)


@pytest.fixture
def paid():
    by_hand.fund("ann", "20.00")
    order_sn = by_hand.place(quantity=2)
    run_until_quiet()
    return order_sn


@pytest.fixture
def declined():
    order_sn = by_hand.place(quantity=2)
    run_until_quiet()
    return order_sn


def test_a_charge_pays_the_order_and_sells_its_units(paid):
    assert (status(paid), counts(), balance()) == ("paid", (8, 0, 2), "0.00")
    assert by_hand.order(paid)["paymentRef"]
    assert messages(paid) == {"pay:1": "succeeded"}


def test_a_decline_holds_the_units_and_starts_one_timer(declined):
    first = by_hand.order(declined)
    changes.pay_again([declined])
    run_until_quiet()

    assert (status(declined), counts(), first["failureReason"]) == ("pay_failed", (8, 2, 0), "user_not_found")
    assert by_hand.order(declined)["closeAt"] == first["closeAt"]
    assert messages(declined) == {"pay:1": "failed downstream", "pay:2": "failed downstream", "delay:1": "succeeded"}


def test_a_timer_closes_only_after_close_at_and_only_once(declined):
    deliver("delay", {"orderSn": declined})
    assert status(declined) == "pay_failed"

    by_hand.let_close_at_pass()
    deliver("delay", {"orderSn": declined}, {"orderSn": declined})
    deliver("delay", {"orderSn": declined})

    assert (status(declined), counts()) == ("closed", (10, 0, 0))


def test_the_sweep_closes_an_order_whose_timer_was_lost(declined):
    assert closing.sweep() == 0
    by_hand.let_close_at_pass()

    assert closing.sweep() == 1
    assert (status(declined), counts()) == ("closed", (10, 0, 0))


def test_no_timer_closes_a_pending_order_but_its_late_decline_does(declined):
    changes.pay_again([declined])
    by_hand.let_close_at_pass()
    deliver("delay", {"orderSn": declined})
    closing.sweep()
    assert status(declined) == "pending"

    run_until_quiet()

    assert (status(declined), counts()) == ("closed", (10, 0, 0))


def test_an_earlier_attempts_decline_does_not_fail_the_current_one(declined):
    changes.pay_again([declined])

    deliver("result", {"orderSn": declined, "status": 1, "attempt": 1})

    assert (status(declined), messages(declined)["pay:2"]) == ("pending", "pending")


def test_a_charge_of_any_attempt_pays_and_retires_the_open_request(declined):
    changes.pay_again([declined])

    deliver("result", {"orderSn": declined, "status": 0, "attempt": 1})

    assert (status(declined), counts(), messages(declined)["pay:2"]) == ("paid", (8, 0, 2), "succeeded")


@pytest.mark.parametrize(("code", "outcome", "row"), [(0, "paid", "succeeded"), (1, "pay_failed", "failed downstream")])
def test_a_result_with_only_its_required_fields_answers_the_current_attempt(declined, code, outcome, row):
    changes.pay_again([declined])

    deliver("result", {"orderSn": declined.upper(), "status": code})

    assert (status(declined), messages(declined)["pay:2"]) == (outcome, row)


def test_paying_again_is_refused_after_close_at(declined):
    by_hand.let_close_at_pass()

    [refusal] = changes.pay_again([declined])

    assert refusal.code == "invalid_state"


def test_cancelling_a_declined_order_closes_it_without_asking_payments(declined):
    changes.cancel([declined])

    assert (status(declined), counts(), send()) == ("closed", (10, 0, 0), [])


def test_a_cancel_that_overtakes_the_charge_voids_it():
    by_hand.fund("ann", "10.00")
    order_sn = by_hand.place()
    [(_, late_request)] = send()
    changes.cancel([order_sn])
    run_until_quiet()

    [(_, result)] = deliver("pay", late_request)
    deliver("result", result)

    assert json.loads(result)["errorMessage"] == "order_reversed"
    assert (status(order_sn), counts(), balance()) == ("closed", (10, 0, 0), "10.00")


def test_a_cancel_behind_the_charge_refunds_it():
    by_hand.fund("ann", "10.00")
    order_sn = by_hand.place()
    [(_, result)] = deliver(*send()[0])
    changes.cancel([order_sn])
    deliver("result", result)
    assert status(order_sn) == "reversing"

    run_until_quiet()

    assert (status(order_sn), counts(), balance()) == ("refunded", (10, 0, 0), "10.00")
    assert messages(order_sn) == {"pay:1": "succeeded", "reverse:1": "succeeded"}


@pytest.mark.parametrize(("restock", "expected"), [(False, (8, 0, 2)), (True, (10, 0, 0))])
def test_a_refund_restocks_only_if_its_first_request_asked(paid, restock, expected):
    changes.refund([paid], restock)
    changes.refund([paid], not restock)
    run_until_quiet()

    assert (status(paid), counts(), balance()) == ("refunded", expected, "20.00")


def test_a_charge_for_a_closed_order_is_reversed_once_and_moves_no_stock(declined):
    changes.cancel([declined])
    charged = {"orderSn": declined, "status": 0}

    deliver("result", charged, charged)
    deliver("result", charged, {"orderSn": declined, "status": 2})

    assert [kind for kind, _ in send()] == ["reverse"]
    deliver("result", {"orderSn": declined, "status": 3})
    assert (status(declined), counts(), messages(declined)["reverse:2"]) == ("closed", (10, 0, 0), "succeeded")


def test_no_other_event_moves_a_paid_order(paid):
    before = by_hand.order(paid)

    deliver("result", *[{"orderSn": paid, "status": code} for code in range(3)])
    deliver("delay", {"orderSn": paid})
    changes.cancel([paid])
    changes.pay_again([paid])

    assert (by_hand.order(paid), counts(), send()) == (before, (8, 0, 2), [])


def test_an_unknown_order_and_a_locked_item_hold_up_no_other_result(databases):
    by_hand.item(2)
    free, blocked, unknown = by_hand.place(), by_hand.place(goods_id=2), "0" * 8 + "-0000" * 3 + "-" + "0" * 12
    with databases.connect("orders") as other, other.transaction():
        other.execute("SELECT FROM goods WHERE id = 2 FOR UPDATE")

        leftovers = settlement.settle([{"orderSn": sn, "status": 0} for sn in (free, blocked, unknown)])

    assert (status(free), status(blocked)) == ("paid", "pending")
    assert [record["orderSn"] for record in leftovers.blocked] == [blocked]
    assert [(letter.key, letter.cause) for letter in leftovers.rejected] == [(unknown, "there is no such order")]
