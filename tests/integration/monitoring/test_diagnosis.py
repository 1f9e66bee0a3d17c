"""Which cause is named for which facts. tests/browser/test_dashboard.py freezes a real worker."""

import re

import pytest

from common.protocol import topology
from operations.monitoring import runbook
from operations.monitoring.diagnosis import problems_in
from operations.monitoring.facts import BrokerFacts, Facts, OrdersFacts, Queue, Replication, ServiceFacts, Waiting, Work

NONE = Waiting(count=0, capped=False, oldest_seconds=None, oldest_order_sn=None, oldest_error=None)
TICKING = {"send": 1, "compensate": 1, "sweep": 1}


def service(idle):
    return {"work": {name: Work(idle_seconds=seconds) for name, seconds in idle.items()}, "dead_letters": 0}


def causes(orders, payments, *, late=None, unconsumed=(), unwritable=None, ready=0, **more):
    """`orders` and `payments` give the seconds since each stage last worked. `late` is an unanswered request's type."""
    unanswered = NONE.model_copy(update={"count": 1, "oldest_seconds": 60, "oldest_type": late} if late else {})
    queues = {route.queue: Queue(ready=ready, consumers=route not in unconsumed) for route in topology.WORK}
    facts = Facts(
        orders=OrdersFacts.model_construct(
            **service(orders),
            unsent=NONE,
            unanswered=unanswered,
            messages={"needs_attention": 0},
            audit=None,
            webhook_error=None,
            **more,
        ),
        payments=ServiceFacts(**service(payments), unwritable=unwritable),
        broker=BrokerFacts(queues=queues, alarm=False),
        unreachable={},
        not_configured=[],
    )
    return " | ".join(problem.text for problem in problems_in(facts) if problem.name != "overdue_replies")


@pytest.mark.parametrize(
    ("settle", "payments", "late", "expected"),
    [
        (70, {"charge": 70}, "pays", "the payments worker is connected to order.pay.queue"),
        (1, {"charge": 1, "reverse": 70}, "expire", "the payments worker is connected to order.reverse.queue"),
        (70, {"charge": 59}, "pay", "the orders worker is connected to pay.result.queue"),
        (70, {}, "pay", "the payments worker, or your own payment service, is connected"),
        (1, {"charge": 1}, "pay", "$"),  # The sale outruns the workers,
        (1, {}, "pay", "$"),  # or the shop's own service,
        (1, {"charge": 9000}, "pay", "$"),  # which took over from ours.
        (70, {"charge": 70}, None, "$"),  # Nobody is ordering.
    ],
)
def test_a_frozen_worker_is_told_from_its_neighbour_and_from_a_rush(settle, payments, late, expected):
    assert re.match(expected, causes(TICKING | {"settle": settle}, payments, late=late))


def test_a_worker_that_pauses_because_its_work_fails_is_not_called_missing():
    paused = {"unconsumed": [topology.PAY], "late": "pay"}
    assert causes(TICKING, {}, **paused) == "nothing consumes order.pay.queue; start the payments worker"
    assert causes(TICKING, {"charge.retried": 1}, **paused).endswith("retried; the payments worker's log says why")
    assert "nothing consumes" not in causes(TICKING, {"charge.retried": 1}, **paused)
    assert causes(TICKING, {"charge.retried": 1}, unwritable="its disk is full", **paused) == "its disk is full"


def test_tasks_that_are_switched_off_are_not_blamed_on_beat_or_a_worker():
    assert "beat is down" in causes({}, {})
    off = {f"orders.tasks.{task}": task for task in ("compensate", "sweep", "scan_outbox")}
    assert causes({}, {}, switched_off=off) == "switched off under Periodic tasks: compensate; sweep; scan_outbox"


def test_stalled_replication_is_not_blamed_on_beat_or_a_worker():
    stalled = Replication(synchronous=True, stalled=True)
    named = causes({}, {}, late="pay", unconsumed=[topology.RESULT], replication=stalled)
    assert re.fullmatch("replication of the orders database has stalled[^|]*", named)


def test_nobody_need_consume_partial_refunds_until_one_waits():
    assert causes(TICKING, {}, unconsumed=[topology.REFUND]) == ""
    assert causes(TICKING, {}, unconsumed=[topology.REFUND], ready=1).endswith(
        "no payment service makes partial refunds"
    )


def test_every_link_into_the_runbook_has_its_section():
    page = runbook.as_html()
    linked = {runbook.BACKLOG, *runbook.SECTIONS.values(), *re.findall(r'href="#([^"]*)"', page)}
    assert linked <= set(re.findall(r'<h2 id="([^"]*)"', page))
    assert not re.search(r'href="[^#]', page)
