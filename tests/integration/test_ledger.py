import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from django.db import IntegrityError, connections

from payments.accounts import top_up
from payments.charging import charge
from payments.models import Pay, TranType
from payments.reversing import refund, reverse
from tests.integration.by_hand import balance, fund

pytestmark = pytest.mark.usefixtures("databases")


def request(amount="10.00", user_id="ann", **fields):
    return {"orderSn": str(uuid.uuid4()), "userId": user_id, "amount": Decimal(amount), **fields}


def verdicts(results):
    return [
        result.get("errorMessage") or ("charged", None, "voided", "refunded")[result["status"]] for result in results
    ]


def at_once(*calls):
    start = threading.Barrier(len(calls))

    def run(call):
        start.wait()
        try:
            return call()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


def test_charges_to_one_user_are_decided_in_turn_down_to_the_last_cent():
    fund("ann", "0.30")

    results = charge([request("0.10"), request("0.21"), request("0.20"), request("0.01"), request(user_id="bob")])

    assert verdicts(results) == ["charged", "insufficient_balance", "charged", "insufficient_balance", "user_not_found"]
    assert balance() == "0.00"


def test_a_repeat_gets_the_stored_answer_even_after_a_top_up():
    fund("ann", "10.00")
    requests = [request(), request()]
    first = charge(requests * 2)
    fund("ann", "50.00")

    assert charge(requests) == first[:2] == first[2:]
    assert verdicts(first[:2]) == ["charged", "insufficient_balance"]
    assert balance() == "50.00"


def test_another_attempt_at_a_charged_order_is_answered_with_that_charge():
    fund("ann", "50.00")
    first = request()

    one, two = charge([first, first | {"attempt": 2}])

    assert two == one | {"attempt": 2}
    assert balance() == "40.00"


def test_a_refund_gives_back_what_was_charged_once_whatever_the_request_says():
    fund("ann", "10.00")
    fund("bob", "1.00")
    paid = request()
    charge([paid])

    results = reverse([paid | {"userId": "bob", "amount": Decimal("99.00")}, paid]) + reverse([paid])

    assert verdicts(results) == ["refunded"] * 3
    assert verdicts(charge([paid | {"attempt": 2}])) == ["order_reversed"]
    assert (balance("ann"), balance("bob")) == ("10.00", "1.00")


def test_a_reversal_for_an_unknown_user_still_refuses_the_later_charge():
    early = request()
    assert verdicts(reverse([early])) == ["voided"]
    fund("ann", "10.00")

    assert verdicts(charge([early])) == ["order_reversed"]
    assert balance() == "10.00"


def test_the_indexes_decide_when_no_user_lock_separates_a_charge_from_a_reversal():
    fund("ann", "300.00")
    for _ in range(30):
        paying = request()

        charged, reversed_ = at_once(lambda r=paying: charge([r]), lambda r=paying: reverse([r | {"userId": "nobody"}]))

        assert verdicts(charged + reversed_) in (["charged", "refunded"], ["order_reversed", "voided"])
    assert balance() == "300.00"


def test_concurrent_copies_charge_once_and_never_overdraw():
    fund("ann", "100.00")
    requests = [request() for _ in range(30)]

    answers = at_once(*[lambda start=start: charge(requests[start:] + requests[:start]) for start in (0, 7, 19, 25)])

    assert len({frozenset((r["orderSn"], r["status"]) for r in results) for results in answers}) == 1
    assert (balance(), Pay.objects.filter(trantype=TranType.CHARGE).count()) == ("0.00", 30)


def test_concurrent_copies_of_partial_refunds_pay_each_number_once_and_never_more_than_the_charge():
    fund("ann", "10.00")
    charge([paid := request()])
    parts = [{"orderSn": paid["orderSn"], "userId": "ann", "number": n, "refund": Decimal("3.00")} for n in range(1, 6)]

    at_once(*[lambda part=part: refund([part, part]) for part in parts * 2])

    [report] = refund(parts)
    assert sorted(each["reason"] or "" for each in report["refunds"]) == [""] * 3 + ["more_than_is_left"] * 2
    assert (balance(), report["netAmount"]) == ("9.00", 1)


def test_a_correction_keeps_who_made_it_and_why():
    fund("ann", "10.00")

    top_up("ann", Decimal("-4.00"), made_by="olga", note="Paid out in cash")

    assert Pay.objects.values_list("made_by", "note").get(amount__lt=0) == ("olga", "Paid out in cash")


@pytest.mark.parametrize(
    "change", [lambda rows: rows.update(amount=1), lambda rows: rows.update(note="Other"), lambda rows: rows.delete()]
)
def test_the_ledger_refuses_to_be_changed(change):
    fund("ann", "10.00")

    with pytest.raises(IntegrityError, match="append-only"):
        change(Pay.objects.all())
