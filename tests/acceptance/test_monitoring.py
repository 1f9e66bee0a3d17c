"""Status, metrics, alerts and logs of real processes, broken in the ways that docs/runbook.md names."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import wait_until
from tests.harness.faults import rabbitmqctl
from tests.listeners import Webhook

RULES = Path(__file__).parents[2] / "deploy" / "prometheus-alerts.yml"
QUICK_TICKS = """
    UPDATE django_celery_beat_intervalschedule SET every = 1 WHERE every <= 10;
    UPDATE django_celery_beat_periodictasks SET last_update = now()
"""


@pytest.fixture(scope="module")
def webhook():
    with Webhook() as listening:
        yield listening


@pytest.fixture(scope="module")
def shop(module_system, webhook):
    shop = module_system(
        roles=["web", "web", "outbox", "orders", "payments", "beat", "beat"],
        reply_timeout_seconds=2,
        alert_webhook_url=webhook.url,
        log_json=True,
    )
    shop.sql("orders", QUICK_TICKS)
    shop.put_item(stock=1000)
    shop.sql("orders", "UPDATE goods SET name = %s", ["Lamp \x1b[2J"])
    shop.top_up("ann", "10000.00")
    return shop


@pytest.fixture(autouse=True)
def calm(shop, webhook):
    """Each test begins with nothing wrong and nothing left to tell."""
    latest = "SELECT DISTINCT ON (name) firing, deliver_at FROM monitoring_notice ORDER BY name, id DESC"
    wait_until(lambda: not problems(shop) and not any(map(any, shop.sql("orders", latest))), interval=1)
    webhook.notices.clear()


def metrics(shop, instance=0):
    response = shop.api.get(f"{shop.stack.urls[instance]}/metrics")
    families = text_string_to_metric_families(response.raise_for_status().text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def problems(shop):
    return {key[1] for key, value in metrics(shop).items() if key[0] == "seckill_problem" and value}


def told(webhook, alert, *states):
    wait_until(lambda: len(webhook.states_of(alert)) >= len(states))
    assert webhook.states_of(alert) == list(states)
    return next(notice["text"] for notice in webhook.notices if notice["alert"] == alert)


@contextmanager
def stopped(shop, role):
    shop.stack[role].kill()
    try:
        yield
    finally:
        shop.stack.start()


def test_every_web_process_reports_the_work_of_all(shop):
    before = metrics(shop)
    for url, user in zip(shop.stack.urls * 2, ["ann", "ann", "ann", "nobody"], strict=True):
        shop.api.post(f"{url}/api/orders", json={"goodsId": 1, "userId": user}).raise_for_status()
    expected = {
        ("seckill_orders_total", "placed"): 4,
        ("seckill_orders_total", "paid"): 3,
        ("seckill_orders_total", "pay_failed"): 1,
        ("seckill_item_units", "1", "sold"): 3,
    }

    def increases(instance):
        now = metrics(shop, instance)
        return {key: now[key] - before[key] for key in expected}

    wait_until(lambda: increases(0) == expected, interval=1)
    assert increases(1) == expected
    # A slow machine may resend a request, so these are lower bounds. The fifth send is the decline's timer.
    sends, charges = ("seckill_sends_total", "confirmed"), ("seckill_stage_records_total", "charge")
    wait_until(lambda: metrics(shop)[sends] >= before[sends] + 5 and metrics(shop)[charges] >= before[charges] + 4)
    assert metrics(shop)["seckill_stage_batch_seconds_sum", "charge"] > 0


def test_metrics_need_the_service_key_and_readiness_needs_nothing(shop):
    with httpx.Client(base_url=shop.url, trust_env=False, headers={"Host": "10.1.2.3"}) as stranger:
        assert stranger.get("/metrics").status_code == 401
        assert stranger.get("/metrics", headers={"Authorization": "Bearer wrong"}).status_code == 401
        assert stranger.get("/admin/dashboard/panels/", headers={"Host": "localhost"}).status_code == 302
        assert stranger.get("/readyz").json() == {"status": "ready"}


def test_a_read_only_orders_database_is_not_ready(shop):
    def set_read_only(value):
        with shop.servers.postgres.connect() as db:
            db.execute(f"ALTER DATABASE {shop.name}_orders SET default_transaction_read_only = {value}")
            sessions = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s"
            db.execute(sessions, [f"{shop.name}_orders"])

    set_read_only("on")
    try:
        response = shop.api.get("/readyz")
    finally:
        set_read_only("off")
    assert (response.status_code, response.json()) == (503, {"status": "unavailable"})
    assert shop.api.get("/readyz").status_code == 200
    shop.sql("orders", "DELETE FROM lease")  # A lease cut short would otherwise have to run out.


def test_a_stopped_payments_worker_is_named_and_alerted_once_by_two_beats(shop, webhook):
    with stopped(shop, "payments"):
        order_sn = shop.place("ann")["orderSn"]
        assert order_sn in told(webhook, "overdue_replies", "started")
        done = shop.seckill("status", "--check", check=False)
    assert "Problem: nothing consumes order.pay.queue, where 1 message waits" in done.stdout
    assert "\x1b" not in done.stdout
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    shop.wait_for_status(order_sn, "paid")
    told(webhook, "overdue_replies", "started", "cleared")


def test_a_dead_letter_is_alerted_and_logged_as_json_with_its_order(shop, webhook):
    order_sn = "019b5683-2f00-7000-8d41-6c1f0a52be97"
    shop.publish("order.pay.queue", {"orderSn": order_sn, "userId": "ann", "amount": "-1.00"})
    told(webhook, "payments_dead_letters", "started")
    shop.sql("payments", "UPDATE dead_letter SET status = 'discarded'")
    told(webhook, "payments_dead_letters", "started", "cleared")

    logs = {name: process.output() for name, process in shop.stack.processes.items()}
    lines = {name: [json.loads(line) for line in logs[name].splitlines()] for name in ("orders", "payments")}
    assert any(line.get("orders") == [order_sn] for line in lines["payments"])
    assert sum("Alert payments_dead_letters started" in line["message"] for line in lines["orders"]) == 1
    passwords = re.findall(r"://\w+:(\S+?)@", " ".join(shop.env.values()))
    assert len(passwords) == 3
    for secret in (*passwords, shop.service_key, shop.env["SECKILL_SECRET_KEY"], webhook.url):
        assert secret not in "".join(logs.values())


def test_an_audit_that_an_operator_runs_is_recorded(shop, webhook):
    shop.sql("orders", "UPDATE goods SET stock = stock + 1")
    shop.seckill("audit", check=False)
    status = json.loads(shop.seckill("status", "--json").stdout)
    assert (status["healthy"], status["orders"]["audit"]["findingCount"]) == (False, 1)
    told(webhook, "audit_failed", "started")

    shop.sql("orders", "UPDATE goods SET stock = stock - 1")
    hourly = "SELECT task FROM django_celery_beat_periodictask WHERE name = 'Audit'"
    tick = {"task": shop.value("orders", hourly), "id": "early"}
    shop.publish("order.upkeep.queue", [[], {}, {}], application_headers=tick, content_type="application/json")
    told(webhook, "audit_failed", "started", "cleared")
    assert set(re.findall(r"seckill_\w+", RULES.read_text())) <= {key[0] for key in metrics(shop)}


def test_beat_purges_old_messages(shop):
    order_sn = shop.wait_for_status(shop.place("ann")["orderSn"], "paid")["orderSn"]
    aged = "UPDATE local_message SET created_time = %s, updated_time = %s WHERE business_key = %s"
    shop.sql("orders", aged, ["2000-01-01", "2000-01-01", order_sn])
    wait_until(lambda: not shop.sql("orders", "SELECT id FROM local_message WHERE business_key = %s", [order_sn]))


@pytest.mark.long
def test_a_stopped_outbox_worker_is_a_backlog(shop, webhook):
    with stopped(shop, "outbox"):
        order_sn = shop.place("ann")["orderSn"]
        assert "nothing consumes order.outbox.queue" in told(webhook, "backlog", "started")
    shop.wait_for_status(order_sn, "paid")
    told(webhook, "backlog", "started", "cleared")


@pytest.mark.long
def test_stopped_beats_are_named(shop):
    with stopped(shop, "beat"), stopped(shop, "beat-2"):
        wait_until(lambda: problems(shop) == {"ticks_stalled"}, interval=2)


@pytest.mark.long
def test_a_broker_memory_alarm_is_named(shop):
    rabbitmqctl(shop.servers.broker, "set_vm_memory_high_watermark", "0.0000001")
    try:
        wait_until(lambda: "broker_alarm" in problems(shop), interval=2)
        order_sn = shop.place("ann")["orderSn"]
        wait_until(lambda: "backlog" in problems(shop), interval=2)
        assert "Problem: the broker has raised a memory or disk alarm" in shop.seckill("status").stdout
        assert shop.api.get("/readyz").status_code == 200
    finally:
        rabbitmqctl(shop.servers.broker, "set_vm_memory_high_watermark", "0.6")
    shop.wait_for_status(order_sn, "paid")
