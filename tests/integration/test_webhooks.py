import contextlib
import socket
import ssl
import threading
import time
from datetime import timedelta
from email.utils import formatdate
from uuid import uuid4

import pytest
from django.contrib.auth import get_user_model
from django.db import connections, transaction
from django.db.models import F
from django.db.models.functions import Now

from common.outbound.posting import Post, PostResult, post_all
from orders import events
from orders.models import LocalMessage
from orders.models.housekeeping import Mark
from orders.models.webhook import Webhook, WebhookStatus
from orders.outbox import retention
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


def publish(count=1, status="paid", subject="order"):
    document = {"status": status, "reference": '鞋 "1"'}
    events.publish([events.event(subject, str(uuid4()), 2, document) for _ in range(count)])
    return list(Webhook.objects.order_by("-id").values_list("content", flat=True)[:count])[::-1]


def let_pass(seconds):
    Webhook.objects.update(next_try_at=F("next_try_at") - timedelta(seconds=seconds))
    Mark.objects.filter(name__startswith="webhooks").update(at=F("at") - timedelta(seconds=seconds))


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


def test_an_event_is_rolled_back_with_its_transaction(receiver):
    with contextlib.suppress(ZeroDivisionError), transaction.atomic():
        publish()
        raise ZeroDivisionError
    written = publish()
    delivery.deliver_due()
    assert receiver.calls == written


@pytest.mark.parametrize("status", [301, 307, 400, 429, 500])
def test_only_a_2xx_finishes_it(receiver, status):
    receiver.status_for = lambda event: status
    written = publish()
    delivery.deliver_due()
    assert (table.backlog().waiting, table.backlog().last_error) == (1, f"HTTP {status}")
    receiver.status_for = lambda event: 200
    let_pass(2)
    delivery.deliver_due()
    assert (receiver.events, table.backlog()) == (written, table.Backlog(0, None, None))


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


@pytest.mark.parametrize(
    ("status", "retry_after", "quiet_for", "over_after"),
    [
        (429, "600", 500, 600),
        (503, "600", 500, 600),
        (429, lambda: formatdate(time.time() + 600, usegmt=True), 500, 600),
        (429, "9" * 400, 3500, 3600),
        *((status, header, 0, 60) for status in (429, 502, 504) for header in (None, "soon")),
    ],
)
def test_a_receiver_that_asks_for_a_pause_gets_no_event_until_it_ends(
    receiver, settings, monkeypatch, status, retry_after, quiet_for, over_after
):
    monkeypatch.setattr(delivery, "OVERLOADED_PAUSE_SECONDS", 60, raising=False)
    settings.WEBHOOK_CONCURRENCY = 1
    receiver.status_for = lambda event: status
    if retry_after:
        receiver.answer_headers = {"Retry-After": retry_after() if callable(retry_after) else retry_after}
    publish(5)
    delivery.deliver_due()
    receiver.status_for = lambda event: 200
    publish()
    let_pass(quiet_for)
    delivery.deliver_due()
    assert len(receiver.calls) == 1

    let_pass(over_after - quiet_for)
    delivery.deliver_due()
    assert len(receiver.events) == 6


def test_retry_after_with_another_status_delays_only_that_event(receiver):
    receiver.answer_headers = {"Retry-After": "600"}
    receiver.status_for = lambda event: 409
    refused = publish()
    delivery.deliver_due()
    receiver.status_for = lambda event: 200
    other = publish()
    let_pass(500)
    delivery.deliver_due()
    assert receiver.events == other
    let_pass(100)
    delivery.deliver_due()
    assert receiver.events == other + refused


@pytest.mark.parametrize("remedy", ["replay", "another URL"])
def test_after_a_410_events_are_kept_and_none_is_posted(receiver, settings, remedy):
    receiver.status_for = lambda event: 410
    publish()
    delivery.deliver_due()
    receiver.status_for = lambda event: 200
    publish()
    let_pass(365 * 24 * 3600)
    delivery.deliver_due()
    assert (len(receiver.calls), table.backlog().waiting) == (1, 2)
    assert "HTTP 410, so nothing more is posted" in table.backlog().last_error

    if remedy == "replay":
        table.replay(Webhook.objects.filter(failures=1))
    else:
        settings.WEBHOOK_URL += "/new"
    delivery.deliver_due()
    assert len(receiver.events) == 2


def test_an_orders_event_overtakes_a_raffles_losers_even_on_its_second_try(receiver, settings):
    settings.WEBHOOK_CONCURRENCY = 1
    publish(10, "ended", "entry")
    publish(2)
    Webhook.objects.filter(id=Webhook.objects.latest("id").id).update(failures=1)
    delivery.deliver_due()
    assert [event["type"] for event in receiver.events] == ["order.paid"] * 2 + ["entry.ended"] * 10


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
    delivery._Run().store_and_claim(1)
    delivery.deliver_due()
    assert receiver.calls == []
    let_pass(delivery.LEASE_SECONDS)
    delivery.deliver_due()
    assert receiver.events == written


def test_a_worker_that_wakes_after_its_lease_cannot_undo_a_delivery(receiver):
    publish()
    frozen = delivery._Run()
    [(id, _, _)] = frozen.store_and_claim(1)
    let_pass(delivery.LEASE_SECONDS)
    delivery.deliver_due()
    frozen._unstored = [PostResult(id, "no answer within 15 s")]
    assert frozen.store_and_claim(1) == []
    assert Webhook.objects.values_list("status", "last_error").get() == (WebhookStatus.DELIVERED, None)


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


def error_of_posting(url, seconds):
    [result] = post_all(url, [Post(0, b"{}")], parallel=1, seconds=seconds)
    return result.error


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
        error = error_of_posting(url, 0.3)
        over.set()
    assert error == "no answer within 0.3 s"


def test_https_is_verified_against_the_systems_authorities(tmp_path, monkeypatch):
    def error_of(host, path):
        url = f"https://{host}:{receiver.server_port}/{path}"
        return error_of_posting(url, 30)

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
    retention.purge_finished_messages()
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
