"""Every situation of an order against every event, and the diagram in the docs against the table."""

import re
from pathlib import Path

import pytest

from operations.audit import orders_side
from orders import transitions
from orders.models import LocalMessage
from orders.settling import changes, settlement
from orders.transitions import EDGES, Trigger
from tests.integration import by_hand
from tests.integration.by_hand import deliver, messages

URL = "https://pay.example.com/1"


def result(status, **fields):
    return lambda order_sn: deliver("result", {"orderSn": order_sn, "status": status, **fields})


def current(status, **fields):
    """A result for whichever attempt is the order's latest."""

    def happen(order_sn):
        attempts = [name for name in messages(order_sn) if name.startswith("pay:")]
        result(status, attempt=len(attempts), **fields)(order_sn)

    return happen


STEPS = {
    "charged": current(0, paymentRef="charge"),
    "declined": current(1, errorMessage="no money"),
    "opened": current(4, paymentUrl=URL),
    "voided": result(2),
    "refunded": result(3, paymentRef="refund"),
    "reported": result(5, revision=1, refundedAmount="1.00"),
    "timer": lambda order_sn: deliver("delay", {"orderSn": order_sn}),
    "pay": lambda order_sn: changes.pay_again([order_sn]),
    "cancel": lambda order_sn: changes.cancel([order_sn]),
    "refund": lambda order_sn: changes.refund([order_sn]),
    "late": by_hand.let_close_at_pass,
    "failed": result(1, errorMessage="the card is gone"),
    "failed-later": result(5, revision=1, refundedAmount="0.00", errorMessage="the card is gone"),
}
EVENTS = list(STEPS)[:10]

# For each history: its status, and the events that move it, as "status, where its unit is, the message written".
RESULTS = {"charged": "paid sold", "refunded": "refunded stock"}
AT_WORK = RESULTS | {"cancel": "reversing frozen reverse:1"}
ANSWERED = {"voided": "closed stock", "refunded": "refunded stock"}
ANSWERED_SOLD = {"voided": "closed sold", "refunded": "refunded sold"}
OPENED = {"opened": "awaiting_buyer frozen deadline:1"}
EXPECTED = {
    "": ("pending frozen", AT_WORK | OPENED | {"declined": "pay_failed frozen delay:1"}),
    "declined pay late": ("pending frozen", AT_WORK | OPENED | {"declined": "closed stock"}),
    "opened": ("awaiting_buyer frozen", AT_WORK | ANSWERED | {"declined": "pay_failed frozen delay:1"}),
    "opened late": (
        "awaiting_buyer frozen",
        AT_WORK | ANSWERED | {"declined": "closed stock", "timer": "awaiting_buyer frozen expire:1"},
    ),
    "opened late timer": ("awaiting_buyer frozen", AT_WORK | ANSWERED | {"declined": "closed stock"}),
    "declined": ("pay_failed frozen", RESULTS | {"pay": "pending frozen pay:2", "cancel": "closed stock"}),
    "declined late": ("pay_failed frozen", RESULTS | {"timer": "closed stock", "cancel": "closed stock"}),
    "charged": ("paid sold", {"refunded": "refunded sold", "refund": "reversing sold reverse:1"}),
    "cancel": ("reversing frozen", ANSWERED),
    "charged refund": ("reversing sold", ANSWERED_SOLD),
    "charged refund failed": ("reversing sold", ANSWERED_SOLD | {"refund": "reversing sold refund:1"}),
    "declined cancel": ("closed stock", {"charged": "closed stock reverse:2"}),
    "charged refund refunded": ("refunded sold", {}),
    "charged refund refunded failed-later": ("refunded sold", {"refund": "refunded sold refund:1"}),
}


def send_all():
    while by_hand.send():  # An order's messages leave one after the other.
        pass


def after(history, goods_id=1):
    by_hand.item(goods_id, stock=1)
    order_sn = by_hand.place(goods_id=goods_id)
    for step in history.split():
        STEPS[step](order_sn)
    return order_sn


@pytest.mark.parametrize("history", EXPECTED)
def test_each_event_moves_an_order_as_expected_and_only_once(databases, history):
    unmoved, moves = EXPECTED[history]
    seen = {}
    for goods_id, event in enumerate(EVENTS, 1):
        order_sn = after(history, goods_id)
        before = messages(order_sn)
        shown_before = by_hand.order(order_sn)
        STEPS[event](order_sn)
        shown = by_hand.order(order_sn)
        STEPS[event](order_sn)
        assert shown == shown_before or shown["version"] > shown_before["version"], event
        assert by_hand.order(order_sn) == shown, event
        unit = ("stock", "frozen", "sold")[by_hand.counts(goods_id).index(1)]
        seen[event] = " ".join([by_hand.status(order_sn), unit, *(messages(order_sn).keys() - before)])

    assert seen == dict.fromkeys(EVENTS, unmoved) | moves
    assert [*orders_side.findings()] == []


def test_the_histories_above_reach_every_status():
    assert {unmoved.split()[0] for unmoved, _ in EXPECTED.values()} == {status.label for status in transitions.ANY}


@pytest.mark.parametrize("event", Trigger)
def test_the_status_after_an_event_tells_which_edge_was_taken(event):
    ends = [end for edge in EDGES if edge.trigger is event for end in (edge.sources if edge.to is None else [edge.to])]

    assert ends
    assert len(ends) == len(set(ends))


def test_the_diagram_in_the_docs_shows_every_change_of_status_and_no_other():
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    arrows = re.findall(r"^    (\w+) --> (\w+): (.*)$", page, re.MULTILINE)

    drawn = {(source, to, event) for source, to, events in arrows for event in events.split(", ")}

    assert drawn == {
        (source.label, edge.to.label, edge.trigger.name.lower().replace("_", " "))
        for edge in EDGES
        for source in edge.sources
        if edge.to is not None
    }


def test_the_url_shows_until_close_at_which_paying_again_never_moves(databases):
    order_sn = after("opened")
    first = by_hand.order(order_sn)
    for step in ("declined", "pay", "opened"):
        assert (by_hand.order(order_sn)["paymentUrl"] == URL) == (step == "declined")
        STEPS[step](order_sn)

    assert by_hand.order(order_sn) == first | {"version": first["version"] + 3}
    STEPS["late"](order_sn)
    assert by_hand.order(order_sn)["paymentUrl"] is None


@pytest.mark.parametrize("answer", ["charged", "voided", "refunded"])
def test_an_expire_request_stays_open_until_it_is_answered(databases, answer):
    order_sn = after("opened late timer")
    send_all()
    assert messages(order_sn)["expire:1"] == "sent"
    assert LocalMessage.objects.get(business_type="expire").content["expire"] is True

    STEPS[answer](order_sn)

    assert set(messages(order_sn).values()) == {"succeeded"}


@pytest.mark.parametrize("results", ["charged refunded", "refunded charged"])
def test_a_cancel_that_races_the_charge_keeps_the_charges_reference(databases, results):
    order = by_hand.order(after(f"cancel {results}"))

    assert (order["status"], order["paymentRef"], order["refundedAmount"]) == ("refunded", "charge", "10.00")


def test_a_failed_refund_shows_its_cause_until_it_is_tried_again(databases):
    order_sn = after("charged refund failed")
    assert by_hand.order(order_sn)["failureReason"] == "the card is gone"

    [order] = changes.refund([order_sn])
    send_all()
    STEPS["refunded"](order_sn)

    assert order["failureReason"] is None
    assert LocalMessage.objects.get(business_type="refund").content["retry"] == 1
    assert set(messages(order_sn).values()) == {"succeeded"}


def test_a_whole_refund_after_a_reported_part_shows_the_whole_amount(databases):
    assert by_hand.order(after("charged reported refund refunded"))["refundedAmount"] == "10.00"


def test_only_the_newest_report_counts_and_each_gets_its_receipt(databases):
    order_sn = after("charged")
    databases.purge_queues("order.reverse.queue")

    def report(revision, amount, **fields):
        result(5, revision=revision, refundedAmount=amount, **fields)(order_sn)
        order = by_hand.order(order_sn)
        return order["status"], order["refundedAmount"], order["disputed"], order["failureReason"]

    assert report(2, "4.00", disputed=True) == report(1, "3.00") == ("paid", "4.00", True, None)
    assert report(3, "10.00") == ("refunded", "10.00", False, None)
    assert report(4, "4.00", errorMessage="it failed") == ("refunded", "4.00", False, "it failed")
    STEPS["refunded"](order_sn)
    assert report(3, "10.00") == ("refunded", "4.00", False, "it failed")
    assert by_hand.counts() == (0, 0, 1)
    receipts = [b'{"orderSn":"%b","received":%d}' % (order_sn.encode(), number) for number in (2, 1, 3, 4, 3)]
    assert databases.take("order.reverse.queue") == receipts


@pytest.mark.parametrize(("status", "field"), [(4, "paymentUrl"), (5, "revision")])
def test_a_result_without_what_its_status_needs_can_never_succeed(databases, status, field):
    order_sn = after("")

    [letter] = settlement.settle([{"orderSn": order_sn, "status": status}]).rejected

    assert (letter.cause.partition(":")[0], by_hand.status(order_sn)) == (field, "pending")
