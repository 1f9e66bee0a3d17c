"""A sale that starts from nothing, with no beat and so no sweep until a test adds it."""

import json
import os
import re
import subprocess
from datetime import datetime
from pathlib import Path

import amqp
import pytest

from tests.acceptance.shop.support import change, counts, new_buyer, new_item, order_in, problem
from tests.harness import wait_until

WALK_THROUGH = Path(__file__).parents[2] / "docs" / "walk-through.md"


@pytest.fixture(scope="module")
def sale(module_system):
    return module_system(roles=["web", "outbox", "orders", "payments"], close_delay_seconds=4)


def test_the_walk_through_gives_the_answers_that_it_shows(sale):
    """Each `sh` block that a `json` block follows must print the fields which that shows."""
    blocks = re.findall(r"```(sh|json)\n(.*?)```", WALK_THROUGH.read_text(), re.DOTALL)
    start, variables, *steps = blocks
    assert "seckill up" in start[1]
    assert re.findall(r"^(\w+)=", variables[1], re.MULTILINE) == ["API", "KEY"]
    script = "".join(text if kind == "sh" else "echo; echo ---\n" for kind, text in steps)
    env = {"PATH": os.environ["PATH"], "API": f"{sale.url}/api", "KEY": sale.service_key}
    done = subprocess.run(["sh", "-ec", script], env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr

    shown = [json.loads(text) for kind, text in steps if kind == "json"]
    printed = [json.loads(text) for text in done.stdout.split("---\n")[:-1]]
    for expected, answer in zip(shown, printed, strict=True):
        assert {name: answer.get(name) for name in expected} == expected
    assert "refunded" in [answer.get("status") for answer in printed]


def test_the_ttl_queue_closes_a_declined_order_and_spares_one_paid_since(sale):
    item, late_payer = new_item(sale, stock=2), new_buyer()
    paid_late = order_in(sale, "pay_failed", item, late_payer)
    sale.top_up(late_payer, "10")
    assert change(sale, paid_late, "pay").status_code == 202
    sale.wait_for_status(paid_late["orderSn"], "paid")

    # Its timer is behind the other's in the queue.
    closed = order_in(sale, "closed", item, new_buyer())
    assert datetime.fromisoformat(closed["finishedAt"]) >= datetime.fromisoformat(closed["closeAt"])
    assert sale.value("orders", "SELECT count(*) FROM tally WHERE name = 'sweep'") == 0
    assert (sale.order(paid_late["orderSn"])["status"], counts(sale, item)) == ("paid", (1, 0, 1))
    assert problem(change(sale, closed, "pay")) == (409, "invalid_state")


def test_events_are_off_by_default(sale):
    order_in(sale, "paid", new_item(sale), new_buyer(sale, "10"))
    assert sale.value("orders", "SELECT count(*) FROM local_message WHERE business_type = 'event'") == 0
    with pytest.raises(amqp.NotFound):
        sale.depth("order.events.queue")


def test_orders_are_accepted_with_the_broker_stopped_and_settle_once_it_is_back(sale, servers):
    item, buyer = new_item(sale, stock=20), new_buyer(sale, "150")
    sale.stack.add("beat")
    servers.broker.stop()
    try:
        placed = [sale.place(buyer, item)["orderSn"] for _ in range(20)]
        assert sale.api.get(f"/api/orders/{placed[0]}?wait=1").json()["status"] == "pending"
        assert counts(sale, item) == (0, 20, 0)
    finally:
        servers.broker.start()
    wait_until(lambda: counts(sale, item) == (5, 0, 15), timeout=120)
    assert sale.balance(buyer) == "0.00"
    sale.assert_balanced()
