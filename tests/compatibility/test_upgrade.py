"""Sales that an earlier release leaves half done, finished by today's code."""

import hashlib
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from benchmarks import released
from common.protocol import topology
from sandbox.stripe_stand_in import StandIn
from seckill_project.celery import app
from tests.harness import System, wait_until

pytestmark = pytest.mark.long

TIMER_SECONDS = 40  # Longer than the steps before the upgrade take.
STORED_NAMES = """
    SELECT app_label || '.' || codename FROM auth_permission
        JOIN django_content_type AS type ON type.id = content_type_id
    UNION ALL SELECT app || '.' || name FROM django_migrations
    UNION ALL SELECT task FROM django_celery_beat_periodictask
"""


@pytest.fixture
def start(servers):
    """Starts the product on one namespace, each time with the given code and settings."""
    timers = dict.fromkeys(("SECKILL_CLOSE_DELAY_SECONDS", "SECKILL_PAY_WITHIN_SECONDS"), str(TIMER_SECONDS))
    env = servers.namespace("upgrade") | timers | {"SECKILL_ORDER_EVENTS": "true"}
    with ExitStack() as cleanup:
        cleanup.callback(servers.drop_namespace, "upgrade")

        def start_system(settings):
            system = System(servers, "upgrade", env | settings)
            cleanup.callback(system.api.close)
            cleanup.callback(system.stack.kill)
            system.stack.setup()
            system.stack.start()
            return system

        yield start_system


def assert_all_ended_well(new, ends, stored_names):
    """Returns the audit's totals."""
    for order_sn, status in ends.items():
        new.wait_for_status(order_sn, status, timeout=2 * TIMER_SECONDS)
    wait_until(lambda: not new.sql("orders", "SELECT id FROM local_message WHERE status NOT IN (2, 3)"))
    assert [new.sql(service, "SELECT cause FROM dead_letter") for service in ("orders", "payments")] == [[], []]
    assert {*stored_names} <= {*new.sql("orders", STORED_NAMES)}
    app.loader.import_default_modules()
    assert {task for (task,) in new.sql("orders", "SELECT task FROM django_celery_beat_periodictask")} <= {*app.tasks}
    return new.assert_balanced()


@pytest.mark.parametrize("commit", released.FORMATS)
def test_a_sale_stopped_at_every_stage_ends_balanced_after_the_upgrade(start, tmp_path, commit):
    old = start(released.unpack(tmp_path / "released", commit))
    old.put_item(stock=20)
    old.top_up("ann", "200.00")

    def place(user="ann"):
        return old.place(user)["orderSn"]

    paid, refunding, declined = place(), place(), place("nobody")
    assert "lineItems" not in old.order(paid)  # It is the release that runs.
    for order_sn, status in ((paid, "paid"), (refunding, "paid"), (declined, "pay_failed")):
        old.wait_for_status(order_sn, status)
    wait_until(lambda: old.depth(topology.delay_route(TIMER_SECONDS * 1000).queue) == 1)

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
    assert old.value("orders", "SELECT count(*) FROM local_message WHERE status = 0") >= 2
    stored, was_paid = old.sql("orders", STORED_NAMES), old.order(paid)
    old.stack.kill()

    new = start({})

    ends = dict.fromkeys([paid, answered, requested, unsent], "paid")
    ends |= {refunding: "refunded", cancelled: "closed", declined: "closed"}
    assert assert_all_ended_well(new, ends, stored)["units"] == {"stock": 16, "frozen": 0, "sold": 4}
    assert (new.balance("ann"), new.order(refunding)["refundedAmount"]) == ("160.00", "10.00")
    assert was_paid.items() <= new.order(paid).items()
    assert new.order(paid)["lineItems"] == [{"goodsId": 1, "sku": None, "quantity": 1, "price": "10.00", "returned": 0}]


def test_a_card_sale_and_an_open_raffle_go_on_after_the_upgrade(start, tmp_path):
    with StandIn() as stripe:
        stripe.api.managed_payments = False  # The release could not sell on an account that has it.
        old = start(stripe.environment(released.unpack(tmp_path / "released")))
        stripe.notify(old.url)
        old.put_item(stock=20)
        paid, pays_later, abandoned, disputed, refunding = (old.check_out(f"buyer-{n}") for n in range(5))
        payments = {
            order["orderSn"]: stripe.account.pay(order["paymentUrl"].rpartition("/")[2])
            for order in (paid, disputed, refunding)
        }
        for order_sn in payments:
            old.wait_for_status(order_sn, "paid")
        dispute = stripe.account.dispute(payments[disputed["orderSn"]])
        stripe.account.new_refunds = "pending"
        old.api.post(f"/api/orders/{refunding['orderSn']}/refund").raise_for_status()
        wait_until(lambda: old.order(disputed["orderSn"])["disputed"])
        wait_until(lambda: old.order(refunding["orderSn"])["failureReason"])

        starts_at = datetime.now(UTC) + timedelta(seconds=TIMER_SECONDS)
        commitment = old.put_item(2, stock=1, line="raffle", startsAt=starts_at.isoformat())["drawCommitment"]

        def enter(system, user):
            return system.api.post("/api/entries", json={"goodsId": 2, "userId": user}).json()["entryId"]

        entries = [enter(old, f"fan-{n}") for n in range(10)]
        stored = old.sql("orders", STORED_NAMES)
        old.stack.kill()

        new = start(stripe.environment())
        stripe.notify(new.url)
        entries.append(enter(new, "fan-10"))
        assert new.pay(pays_later)
        assert new.order(disputed["orderSn"])["dispute"] == "open"
        stripe.account.close_dispute(dispute["id"], "won")
        [refund] = stripe.account.of_intent("refund", payments[refunding["orderSn"]])
        stripe.account.update_refund(refund["id"], "succeeded")

        wait_until(lambda: new.item(2)["drawSeed"], timeout=2 * TIMER_SECONDS)
        raffle = new.item(2)
        assert (raffle["drawCommitment"], raffle["entriesHash"]) == (commitment, None)
        entries.sort(key=lambda entry_id: hashlib.sha256(f"{raffle['drawSeed']}:{entry_id}".encode()).digest())
        assert new.api.get("/api/goods/2/draw").json()["items"] == entries
        winner = wait_until(lambda: new.api.get(f"/api/entries/{entries[0]}").json()["orderSn"])
        assert new.pay(new.wait_for_status(winner, "awaiting_buyer"))
        wait_until(lambda: new.order(disputed["orderSn"])["dispute"] == "won")

        sold = [winner, *(order["orderSn"] for order in (paid, pays_later, disputed))]
        ends = dict.fromkeys(sold, "paid") | {abandoned["orderSn"]: "closed", refunding["orderSn"]: "refunded"}
        assert_all_ended_well(new, ends, stored)
        assert stripe.account.held() == dict.fromkeys(sold, 1000)
