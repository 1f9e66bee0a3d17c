"""The steps of docs/backup.md."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from sandbox.embedded.servers import throwaway_servers
from tests.deployment.support import ORDERS_URL, PAYMENTS_URL, deployed, run, wait_until_settled
from tests.harness import wait_until
from tests.harness.system import system_factory

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def history(servers, django_db_setup, tmp_path_factory):
    """One sale, dumped at an "early" and a "late" moment. Each buyer has one order, in `order_of`."""
    folder = tmp_path_factory.mktemp("dumps")
    order_of = {}

    def dump(moment):
        for setting in ORDERS_URL, PAYMENTS_URL:
            file = folder / f"{moment}-{setting}"
            run(servers.postgres.programs / "pg_dump", "--format=custom", f"--file={file}", sale.env[setting])

    def order(user, status):
        order_of[user] = sale.place(user)["orderSn"]
        sale.wait_for_status(order_of[user], status)

    def ask(user, verb, status):
        sale.api.post(f"/api/orders/{order_of[user]}/{verb}", json={}).raise_for_status()
        sale.wait_for_status(order_of[user], status)

    with system_factory(servers) as start:
        sale = start(close_delay_seconds=3600, reply_timeout_seconds=5)
        sale.put_item(stock=20)
        for user in "steady", "refunded", "adjusted", "new", "waiting", "cancelling", "unsent":
            sale.top_up(user, "10.00")
        order("steady", "paid")
        order("refunded", "paid")
        order("adjusted", "paid")
        order("second-try", "pay_failed")
        dump("early")

        ask("refunded", "refund", "refunded")
        refund_part_once(sale, order_of["adjusted"])
        order("new", "paid")
        for user in "second-try", "topped-up", "never-repeated":
            top_up_once(sale, user)
        ask("second-try", "pay", "paid")
        order("topped-up", "paid")
        order("never-repeated", "paid")
        order("declined", "pay_failed")
        sale.stack["payments"].stop()
        order("waiting", "pending")
        order("cancelling", "pending")
        ask("cancelling", "cancel", "reversing")
        wait_until(lambda: sale.depth("order.pay.queue") and sale.depth("order.reverse.queue"))
        sale.stack["outbox"].stop()
        order("unsent", "pending")
        sale.stack.stop()
        dump("late")
    return SimpleNamespace(folder=folder, order_of=order_of)


@pytest.fixture(scope="module")
def new_servers():
    with throwaway_servers() as servers:
        yield servers


def top_up_once(system, user):
    headers = {"Idempotency-Key": f"deposit-{user}"}
    system.api.post(f"/api/users/{user}/top-ups", json={"amount": "10.00"}, headers=headers).raise_for_status()


def refund_part_once(system, order_sn):
    url, headers = f"/api/orders/{order_sn}/adjustments", {"Idempotency-Key": "shipping"}
    system.api.post(url, json={"refund": "3.00"}, headers=headers).raise_for_status()
    wait_until(lambda: system.order(order_sn)["netAmount"] == "7.00")


@contextmanager
def restored(servers, history, *, orders, payments):
    """On new databases and an empty virtual host, with only the web server running."""
    name = f"{orders}_{payments}"
    env = servers.namespace(name)
    for setting, moment in (ORDERS_URL, orders), (PAYMENTS_URL, payments):
        options = "--no-owner", "--no-privileges", "--single-transaction", f"--dbname={env[setting]}"
        run(servers.postgres.programs / "pg_restore", *options, history.folder / f"{moment}-{setting}")
    with deployed(servers, {"SECKILL_REPLY_TIMEOUT_SECONDS": "5"}, name=name, roles=["web"]) as system:
        # Stands for the hour that passes: the close timers went with the old broker.
        system.sql("orders", "UPDATE orders SET close_at = now() WHERE status = 2")
        system.stack.setup()
        system.stack.start()
        yield system


def start_workers(system):
    for role in "outbox", "orders", "payments", "beat":
        system.stack.add(role)
    wait_until_settled(system)


def findings(system, history):
    user_of = {order_sn: user for user, order_sn in history.order_of.items()}
    report = json.loads(system.seckill("audit", "--json", check=False).stdout)
    return {user_of[finding["subject"]]: finding["check"] for finding in report["findings"]}


def outcomes(system, history, *users):
    return {user: (system.order(history.order_of[user])["status"], system.balance(user)) for user in users}


def replay(system, history, *users):
    system.seckill("replay", "--order", *(history.order_of[user] for user in users))
    wait_until_settled(system)


def refund(system, history, user):
    system.api.post(f"/api/orders/{history.order_of[user]}/refund", json={}).raise_for_status()
    wait_until_settled(system)


def test_unfinished_orders_finish_after_a_restore_into_new_servers_with_an_empty_broker(new_servers, history):
    with restored(new_servers, history, orders="late", payments="late") as system:
        assert system.item()["frozenStock"] == 4
        start_workers(system)
        assert outcomes(system, history, "waiting", "unsent", "cancelling") == {
            "waiting": ("paid", "0.00"),
            "unsent": ("paid", "0.00"),
            "cancelling": ("closed", "10.00"),
        }
        assert system.order(history.order_of["declined"])["status"] == "closed"
        assert system.assert_balanced()["units"] == {"stock": 11, "frozen": 0, "sold": 9}


def test_an_older_orders_database_is_repaired(new_servers, history):
    with restored(new_servers, history, orders="early", payments="late") as system:
        start_workers(system)
        lost = "new", "topped-up", "never-repeated"
        assert findings(system, history) == {
            "refunded": "sale_without_charge",
            "second-try": "charge_without_sale",
            "adjusted": "wrong_refund",
            **dict.fromkeys(lost, "charge_without_sale"),
        }
        for _ in range(2):
            system.seckill("refund_orphans", *(history.order_of[user] for user in lost))
        replay(system, history, "second-try")
        refund(system, history, "refunded")
        refund_part_once(system, history.order_of["adjusted"])
        system.assert_balanced()
        assert system.balance("adjusted") == "3.00"
        assert [system.balance(user) for user in lost] == ["10.00"] * 3
        assert outcomes(system, history, "steady", "refunded", "second-try") == {
            "steady": ("paid", "0.00"),
            "refunded": ("refunded", "10.00"),
            "second-try": ("closed", "10.00"),
        }


def test_an_older_payments_database_is_repaired(new_servers, history):
    with restored(new_servers, history, orders="late", payments="early") as system:
        for user in "second-try", "topped-up":
            top_up_once(system, user)
        start_workers(system)
        uncharged = "new", "second-try", "topped-up", "never-repeated"
        assert findings(system, history) == {
            "refunded": "charge_without_sale",
            "adjusted": "adjustment",
            **dict.fromkeys(uncharged, "sale_without_charge"),
        }
        replay(system, history, "refunded", "adjusted")
        assert system.balance("adjusted") == "3.00"
        replay(system, history, *uncharged)
        assert findings(system, history) == {"never-repeated": "sale_without_charge"}
        refund(system, history, "never-repeated")
        system.assert_balanced()
        assert outcomes(system, history, "refunded", "new", "second-try", "topped-up") == {
            "refunded": ("refunded", "10.00"),
            **dict.fromkeys(("new", "second-try", "topped-up"), ("paid", "0.00")),
        }
        assert system.order(history.order_of["never-repeated"])["status"] == "closed"
