import contextlib
import socket
import ssl
import threading
import time
from datetime import timedelta
from uuid import uuid4

import pytest
from django.contrib.auth import get_user_model
from django.db import connections, transaction
from django.db.models import F
from django.db.models.functions import Now

from common.posting import Call, post_all
from orders import events
from orders.models import LocalMessage
from orders.models.webhook import Webhook, WebhookStatus
from orders.webhooks import delivery, table
from tests.deployment.support import Authority
from tests.harness import wait_until
from tests.integration import by_hand
from tests.integration.admin.support import Operator
from tests.listeners import EventReceiver, dead_port

LIST = "/admin/orders/webhook/"


@pytest.fixture
def receiver(databases, settings):
    with EventReceiver() as listening:
        settings.BROKER_URLS = []
        settings.WEBHOOK_URL, settings.WEBHOOK_SECRETS = listening.url, [listening.secret]
        yield listening


def publish(count=1, status="paid"):
    written = [events.event("order", str(uuid4()), 2, {"status": status, "reference": '鞋 "1"'}) for _ in range(count)]
    events.publish(written)
    return written


def let_pass(seconds):
    Webhook.objects.update(next_try_at=F("next_try_at") - timedelta(seconds=seconds))


@pytest.mark.parametrize("queue_too", [False, True])
def test_a_paid_order_is_posted_once_with_or_without_the_queue(receiver, settings, queue_too):
    settings.ORDER_EVENTS = queue_too
    by_hand.item()
    by_hand.fund("ann", "10.00")
    order_sn = by_hand.place()
    by_hand.run_until_quiet()
    delivery.deliver_due()
    let_pass(3600)
    delivery.deliver_due()
    [event] = receiver.calls
    assert (event["type"], event["order"]["orderSn"]) == ("order.paid", order_sn)
    assert [row.content for row in LocalMessage.objects.filter(business_type="event")] == [event] * queue_too


def test_an_event_is_rolled_back_with_its_transaction_and_never_written_twice(receiver):
    with contextlib.suppress(ZeroDivisionError), transaction.atomic():
        publish()
        raise ZeroDivisionError
    written = publish()
    events.publish(written)
    delivery.deliver_due()
    assert receiver.calls == written


@pytest.mark.parametrize("status", [301, 307, 400, 410, 429, 500])
def test_only_a_2xx_finishes_it(receiver, status):
    receiver.status_for = lambda event: status
    written = publish()
    delivery.deliver_due()
    assert table.backlog()[::2] == (1, f"HTTP {status}")
    receiver.status_for = lambda event: 200
    let_pass(1)
    delivery.deliver_due()
    assert (receiver.events, table.backlog()) == (written, (0, None, None))


@pytest.mark.parametrize(("failures", "pause"), [(3, 8), (5, 32), (6, 60), (100_000, 60)])
def test_the_pause_doubles_up_to_a_minute_and_nothing_is_given_up(receiver, failures, pause):
    receiver.status_for = lambda event: 500
    publish()
    Webhook.objects.update(failures=failures, queued_at=Now() - timedelta(days=30))
    before = Webhook.objects.values_list(Now()).get()[0]
    delivery.deliver_due()
    row = Webhook.objects.annotate(now=Now()).get()
    assert row.status == WebhookStatus.WAITING
    assert before + timedelta(seconds=0.75 * pause) <= row.next_try_at <= row.now + timedelta(seconds=pause)


def test_a_failing_receiver_is_spared_the_backlog_and_gets_it_all_on_its_return(receiver):
    receiver.status_for = lambda event: 503
    written = publish(200)
    delivery.deliver_due()
    assert len(receiver.calls) <= 48
    receiver.status_for = lambda event: 200
    let_pass(delivery.LONGEST_PAUSE_SECONDS)
    wait_until(lambda: delivery.deliver_due() or not table.backlog().waiting)
    assert sorted(event["eventId"] for event in receiver.events) == sorted(event["eventId"] for event in written)
    assert receiver.connections <= 32


def test_events_that_are_always_refused_hold_up_no_new_one(receiver):
    receiver.status_for = lambda event: 400 if event["type"] == "order.closed" else 200
    publish(200, "closed")
    Webhook.objects.update(failures=9)
    written = publish()
    delivery.deliver_due()
    assert receiver.events == written


def test_calls_are_parallel_up_to_the_setting_and_workers_share_none(receiver, settings):
    def hold(event):
        release.wait(60)
        return 200

    def work():
        delivery.deliver_due()
        connections.close_all()

    settings.WEBHOOK_CONCURRENCY = 3
    release, receiver.status_for = threading.Event(), hold
    publish(20)
    workers = [threading.Thread(target=work) for _ in range(2)]
    for worker in workers:
        worker.start()
    wait_until(lambda: len(receiver.calls) >= 6)
    assert Webhook.objects.filter(next_try_at__gt=Now()).count() == len(receiver.calls) == 6
    release.set()
    for worker in workers:
        worker.join()
    delivery.deliver_due()
    assert len({event["eventId"] for event in receiver.calls}) == len(receiver.calls) == 20


def test_what_a_killed_worker_had_claimed_is_posted_after_its_lease(receiver):
    written = publish()
    delivery._mark_and_claim([], 1)
    delivery.deliver_due()
    assert receiver.calls == []
    let_pass(delivery.LEASE_SECONDS)
    delivery.deliver_due()
    assert receiver.events == written


def test_during_a_rotation_either_secret_verifies_and_no_other(receiver, settings):
    other = "whsec_" + "A" * 32
    settings.WEBHOOK_SECRETS = [other]
    publish()
    delivery.deliver_due()
    assert table.backlog().last_error == "HTTP 401"
    for settings.WEBHOOK_SECRETS in [other, receiver.secret], [receiver.secret, other]:
        table.replay(Webhook.objects.all())
        delivery.deliver_due()
    assert len(receiver.events) == 2


def test_an_error_does_not_quote_the_urls_path(receiver, settings, caplog):
    publish()
    with dead_port(silent=False) as port:
        settings.WEBHOOK_URL = f"http://127.0.0.1:{port}/a-secret-path"
        delivery.deliver_due()
    assert "Connection refused" in table.backlog().last_error in caplog.text
    assert "a-secret-path" not in caplog.text


def test_an_answer_that_trickles_is_given_up_on():
    def trickle():
        with server.accept()[0] as client:
            client.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            while not over.is_set():
                client.sendall(b"z")
                time.sleep(0.02)

    over = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=trickle, daemon=True).start()
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        outcomes = list(post_all(url, [Call(1, b"{}")], parallel=1, seconds=0.3))
        over.set()
    assert outcomes == [(1, "no answer within 0.3 s")]


def test_https_is_verified_against_the_systems_authorities(tmp_path, monkeypatch):
    def error_of(host, path):
        url = f"https://{host}:{receiver.server_port}/{path}"
        return next(post_all(url, [Call(1, b"{}")], parallel=1, seconds=30)).error

    authority = Authority(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority.certificate, authority.key)
    with EventReceiver() as receiver:
        receiver.get_request = lambda: (context.wrap_socket(receiver.socket.accept()[0], server_side=True), None)
        assert "CERTIFICATE_VERIFY_FAILED" in error_of("localhost", "unknown-ca")
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.ca))
        assert "CERTIFICATE_VERIFY_FAILED" in error_of("127.0.0.1", "other-name")
        assert error_of("localhost", "unsigned") == "HTTP 401"


@pytest.mark.parametrize(("days", "kept"), [(7, 2), (0, 3)])
def test_retention_takes_only_those_that_finished_long_ago(receiver, settings, days, kept):
    settings.RETENTION_DAYS = days
    publish()
    delivery.deliver_due()
    Webhook.objects.update(finished_at=Now() - timedelta(days=8))
    publish()
    delivery.deliver_due()
    publish()
    Webhook.objects.update(queued_at=Now() - timedelta(days=9))
    table.purge_finished()
    assert (Webhook.objects.count(), table.backlog().waiting) == (kept, 1)


def test_staff_find_discard_and_replay_one(receiver):
    operator = Operator(get_user_model().objects.create_superuser("olga"))
    event, other = publish(2)
    row = Webhook.objects.get(event_id=event["eventId"])
    for typed in event["eventId"], f" {event['eventId'][:36].upper()} ":
        assert operator.listed(LIST, q=typed) == [event["eventId"]]
    assert "order.paid" in operator.get(f"{LIST}{row.id}/change/").text

    operator.act(LIST, "discard", row.id)
    assert operator.listed(LIST, status__exact=WebhookStatus.WAITING) == [other["eventId"]]
    delivery.deliver_due()
    for _ in range(2):
        operator.choose(LIST, "replay", row.id)
        delivery.deliver_due()
    assert receiver.events == [other, event, event]
