from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connections
from django.db.models import F
from django.db.models.functions import Now

from common.databases import ORDERS
from common.postgres.leases import Lease
from operations.audit.report import Report
from operations.models import AuditResult, Notice, Sample
from operations.monitoring import alerts, audits
from operations.monitoring import webhook as delivery
from operations.monitoring.status import gather
from orders.models import DeadLetter, Goods, LocalMessage, MessageStatus, tallies
from payments.models import DeadLetter as PaymentsDeadLetter
from tests.harness import wait_until
from tests.listeners import Webhook, dead_port

AN_HOUR = timedelta(hours=1)


@pytest.fixture
def webhook(settings, place):
    with Webhook() as listening:
        settings.ALERT_WEBHOOK_URL = listening.url
        yield listening


def dead_letter(model=DeadLetter):
    return model.objects.create(queue="order.pay.queue", digest="d", body=b"?", cause="not JSON")


def logged(caplog):
    return [record.getMessage() for record in caplog.records if record.name == alerts.__name__]


@pytest.mark.parametrize(
    ("alert", "status", "age"),
    [
        ("backlog", MessageStatus.PENDING, AN_HOUR),
        ("overdue_replies", MessageStatus.SENT, AN_HOUR),
        ("needs_attention", MessageStatus.NEEDS_ATTENTION, timedelta()),
    ],
)
def test_an_alert_is_told_once_when_it_starts_and_once_when_it_clears(place, webhook, caplog, alert, status, age):
    place()
    alerts.watch()
    assert webhook.notices == []
    for change in ({"status": status, "created_time": Now() - age}, {"status": MessageStatus.SUCCEEDED}):
        LocalMessage.objects.update(**change)
        alerts.watch()
        alerts.watch()
    assert [(notice["alert"], notice["state"]) for notice in webhook.notices] == [
        (alert, "started"),
        (alert, "cleared"),
    ]
    assert logged(caplog) == [notice["text"] for notice in webhook.notices]


def test_workers_that_watch_at_once_tell_it_once(webhook, caplog):
    def watch(_):
        alerts.watch()
        connections.close_all()

    dead_letter()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(watch, range(12)))
    assert webhook.states_of("orders_dead_letters") == ["started"]
    assert len(logged(caplog)) == 1


def test_the_lease_of_a_killed_worker_runs_out(webhook, databases):
    dead_letter()
    assert Lease(ORDERS, "alerts", 3600).take()
    alerts.watch()
    assert webhook.notices == []
    databases.sql("orders", "UPDATE lease SET until = now()")
    alerts.watch()
    assert webhook.states_of("orders_dead_letters") == ["started"]


@pytest.mark.parametrize("refusal", [500, 302])
def test_a_webhook_that_was_down_gets_everything_later_and_in_order(webhook, caplog, refusal):
    webhook.status = refusal
    letter = dead_letter()
    alerts.watch()
    letter.delete()
    alerts.watch()
    assert len(logged(caplog)) == 2
    assert [problem.name for problem in gather().problems] == ["webhook_failing"]

    webhook.status = 200
    wait_until(lambda: alerts.watch() or len(webhook.notices) == 2)
    assert webhook.states_of("orders_dead_letters") == ["started", "cleared"]
    assert gather().healthy
    assert "a-secret-path" not in caplog.text


def test_a_silent_webhook_is_given_up_on_until_later(place, settings, monkeypatch):
    monkeypatch.setattr(delivery, "CALL_SECONDS", 0.3)
    dead_letter()
    with dead_port(silent=True) as port:
        settings.ALERT_WEBHOOK_URL = f"http://127.0.0.1:{port}/"
        alerts.watch()
    assert Notice.objects.get(deliver_at__isnull=False).last_error == "no answer within 0.3 s"


def test_credentials_in_the_url_become_basic_authentication(webhook, settings):
    settings.ALERT_WEBHOOK_URL = webhook.url.replace("://", "://ann:p%40ss@")
    dead_letter()
    alerts.watch()
    assert webhook.authorization == "Basic YW5uOnBAc3M="


def test_an_alert_does_not_clear_because_its_database_is_out_of_sight(webhook, databases):
    dead_letter(PaymentsDeadLetter)
    alerts.watch()
    with databases.connect("payments") as db, db.transaction():
        db.execute("LOCK TABLE dead_letter")
        alerts.watch()
    assert webhook.states_of("payments_dead_letters") == ["started"]


def test_a_failed_audit_alerts_until_a_complete_one_balances(webhook, caplog):
    Goods.objects.update(stock=F("stock") + 1)
    audits.audit_unless_busy()
    assert "The audit found: item 1 has 1000001 in stock" in caplog.text
    audits.record(Report(limit=0, not_checked=["balances"]))
    alerts.watch()
    assert webhook.states_of("audit_failed") == ["started"]

    Goods.objects.update(stock=F("stock") - 1)
    audits.audit_unless_busy()
    alerts.watch()
    assert webhook.states_of("audit_failed") == ["started", "cleared"]


def test_the_audit_waits_for_a_rush_but_not_for_ever(place):
    AuditResult.objects.create(id=1, at=Now() - AN_HOUR, finding_count=7, complete=True)
    Sample.objects.create(at=Now() - timedelta(seconds=5), accepted=0, settled=0, unsent=0, unanswered=0)
    place(3000)
    tallies.flush()
    audits.audit_unless_busy()
    assert AuditResult.objects.get().finding_count == 7
    AuditResult.objects.update(at=Now() - 7 * AN_HOUR)
    audits.audit_unless_busy()
    assert AuditResult.objects.get().finding_count == 0


def test_forgetting_old_notices_does_not_repeat_a_standing_alert(webhook):
    Notice.objects.create(name="orders_dead_letters", firing=False, text="earlier")
    dead_letter()
    alerts.watch()
    Notice.objects.update(at=Now() - 2 * alerts.NOTICES_KEPT)
    alerts.forget_old_notices()
    alerts.watch()
    assert Notice.objects.get().firing
    assert webhook.states_of("orders_dead_letters") == ["started"]


def test_the_heartbeat_is_called_once_a_minute_while_the_alert_task_runs(webhook, settings, databases):
    settings.HEARTBEAT_URL = f"{webhook.origin}/ping/1"
    alerts.watch()
    alerts.watch()
    assert webhook.gets == ["/ping/1"]
    databases.sql("orders", "UPDATE lease SET until = until - interval '1 minute'")
    alerts.watch()
    assert webhook.gets == ["/ping/1"] * 2


def test_a_heartbeat_that_fails_holds_no_alert_back_and_keeps_its_url_out_of_the_log(webhook, settings, caplog):
    dead_letter()
    with dead_port(silent=False) as port:
        settings.HEARTBEAT_URL = f"http://127.0.0.1:{port}/hunter2"
        alerts.watch()
    assert webhook.states_of("orders_dead_letters") == ["started"]
    assert "SECKILL_HEARTBEAT_URL failed: ConnectionRefusedError" in caplog.text
    assert "hunter2" not in caplog.text
