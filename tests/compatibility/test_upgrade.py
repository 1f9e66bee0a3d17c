"""A sale that the last release leaves half done, finished by today's code."""

from contextlib import ExitStack

import pytest

from benchmarks import released
from common.protocol import topology
from seckill_project.celery import app
from tests.harness import System, wait_until

CLOSE_DELAY_SECONDS = 40  # Longer than the steps before the upgrade take.
STORED_NAMES = """
    SELECT app_label || '.' || codename FROM auth_permission
        JOIN django_content_type AS type ON type.id = content_type_id
    UNION ALL SELECT app || '.' || name FROM django_migrations
    UNION ALL SELECT task FROM django_celery_beat_periodictask
"""


@pytest.fixture
def start(servers):
    """Starts the product on one namespace, each time with the given code."""
    env = servers.namespace("upgrade") | {"SECKILL_CLOSE_DELAY_SECONDS": str(CLOSE_DELAY_SECONDS)}
    with ExitStack() as cleanup:
        cleanup.callback(servers.drop_namespace, "upgrade")

        def start_system(code):
            system = System(servers, "upgrade", env | code | {"SECKILL_ORDER_EVENTS": "true"})
            cleanup.callback(system.api.close)
            cleanup.callback(system.stack.kill)
            system.stack.setup()
            system.stack.start()
            return system

        yield start_system


@pytest.mark.long
def test_a_sale_stopped_at_every_stage_ends_balanced_after_the_upgrade(start, tmp_path):
    old = start(released.unpack(tmp_path / "released"))
    old.put_item(stock=20)
    old.top_up("ann", "200.00")

    def place(user="ann"):
        return old.place(user)["orderSn"]

    paid, refunding, declined = place(), place(), place("nobody")
    assert "paymentUrl" not in old.order(paid)  # It is the release that runs.
    for order_sn, status in ((paid, "paid"), (refunding, "paid"), (declined, "pay_failed")):
        old.wait_for_status(order_sn, status)
    wait_until(lambda: old.depth(topology.delay_route(CLOSE_DELAY_SECONDS * 1000).queue) == 1)

    old.stack["orders"].stop()
    answered = place()
    wait_until(lambda: old.depth(topology.RESULT.queue) == 1)

    old.stack["payments"].stop()
    requested = place()
    old.api.post(f"/api/orders/{refunding}/refund", json={"restock": True}).raise_for_status()
    wait_until(lambda: old.depth(topology.PAY.queue) == old.depth(topology.REVERSE.queue) == 1)

    old.stack["outbox"].stop()
    unsent, cancelled = place(), place()
    old.api.post(f"/api/orders/{cancelled}/cancel").raise_for_status()
    assert old.value("orders", "SELECT count(*) FROM local_message WHERE status = 0") == 2
    stored = {name for (name,) in old.sql("orders", STORED_NAMES)}
    was_paid = old.order(paid)
    old.stack.kill()

    new = start({})

    ends = dict.fromkeys([paid, answered, requested, unsent], "paid")
    for order_sn, status in (ends | {refunding: "refunded", cancelled: "closed", declined: "closed"}).items():
        new.wait_for_status(order_sn, status, timeout=2 * CLOSE_DELAY_SECONDS)
    wait_until(lambda: not new.sql("orders", "SELECT id FROM local_message WHERE status NOT IN (2, 3)"))
    assert new.assert_balanced()["units"] == {"stock": 16, "frozen": 0, "sold": 4}
    assert (new.balance("ann"), new.order(refunding)["refundedAmount"]) == ("160.00", "10.00")
    assert was_paid.items() <= new.order(paid).items()
    assert [new.sql(service, "SELECT cause FROM dead_letter") for service in ("orders", "payments")] == [[], []]
    assert stored <= {name for (name,) in new.sql("orders", STORED_NAMES)}
    app.loader.import_default_modules()
    assert {task for (task,) in new.sql("orders", "SELECT task FROM django_celery_beat_periodictask")} <= {*app.tasks}
