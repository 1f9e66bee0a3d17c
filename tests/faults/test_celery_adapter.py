"""A stock `celery worker`, reading queues whose messages lack Celery's envelope."""

import json
import uuid

import pytest
from kombu import Connection

from common.messaging import broker
from common.protocol import topology
from sandbox.running.roles import CELERY
from seckill_project import celery as celery_app
from tests.faults.rig import PAY, RESULT, UPKEEP
from tests.harness import forking, wait_until
from tests.harness.faults import rabbitmqctl


@pytest.fixture(scope="module")
def shop(module_system):
    shop = module_system(roles=["web"], close_delay_seconds=600)
    worker = shop.stack.program("worker", [*CELERY, "worker", "-c", "2"])
    worker.start()
    shop.put_item(stock=100)
    worker.wait_until(lambda: consumers(shop, topology.REVERSE.queue))
    yield shop
    worker.kill()


def consumers(shop, queue):
    with shop.channel() as channel:
        return channel.queue_declare(queue, passive=True).consumer_count


def celery(shop, *arguments):
    return forking.run([*CELERY, *arguments], env=shop.stack.environment(), cwd=shop.folder)


def request_of_new_user(shop):
    user = shop.top_up(uuid.uuid4().hex, "5.00")["id"]
    return {"orderSn": str(uuid.uuid4()), "userId": user, "amount": "2.00"}


def test_a_worker_without_q_serves_every_queue_but_the_delay_queue(shop):
    shop.top_up("rich", "10.00")
    shop.wait_for_status(shop.place("rich")["orderSn"], "paid")
    shop.wait_for_status(shop.place("no-account")["orderSn"], "pay_failed")

    delay_queue = topology.delay_route(600_000).queue
    wait_until(lambda: shop.depth(delay_queue) == 1)
    listed = json.loads(rabbitmqctl(shop.servers.broker, "list_queues", "-p", shop.name, "name", "--formatter", "json"))
    queues = {row["name"] for row in listed if "pidbox" not in row["name"] and ".nudges." not in row["name"]}
    work = {route.queue: 1 for route in topology.WORK}
    assert {queue: consumers(shop, queue) for queue in queues} == {**work, delay_queue: 0}


def test_nudges_reach_the_worker_past_its_quorum_queue_and_through_it_if_their_binding_is_gone(shop):
    def ticks_seen_while_an_order_is_paid():
        shop.wait_for_status(shop.place(shop.top_up(uuid.uuid4().hex, "10.00")["id"])["orderSn"], "paid")
        return channel.queue_purge(spy)

    with shop.channel() as channel:
        spy = channel.queue_declare(exclusive=True).queue
        channel.queue_bind(spy, topology.OUTBOX.exchange, topology.OUTBOX.key)
        assert ticks_seen_while_an_order_is_paid() == 0  # No beat runs here, so a nudge has started the scan.

        channel.exchange_delete(topology.OUTBOX.exchange)
        with Connection(shop.env["SECKILL_BROKER_URL"]) as connection:
            broker.declare(connection.default_channel, topology.WORK)
        channel.queue_bind(spy, topology.OUTBOX.exchange, topology.OUTBOX.key)
        assert ticks_seen_while_an_order_is_paid() > 0


def test_a_worker_refuses_to_consume_the_delay_queue(shop):
    done = celery(shop, "worker", "-Q", "order.delay.queue")
    assert done.returncode != 0
    assert "order.delay.queue" in done.stdout + done.stderr


def test_the_worker_answers_inspect_ping(shop):
    assert wait_until(lambda: "pong" in celery(shop, "inspect", "ping", "--timeout", "1").stdout)


@pytest.mark.parametrize(
    "properties",
    [
        {},
        {"content_type": "application/x-python-serialize", "content_encoding": "binary"},
        {"content_type": "text/plain", "content_encoding": "utf-16"},
        {"content_encoding": "no-such-codec"},
        {"application_headers": {"compression": "application/x-gzip"}},
        {"application_headers": {"compression": "no-such-method"}},
        {"application_headers": {"task": "orders.tasks.sweep", "id": "1", "eta": "2099-01-01T00:00:00"}},
    ],
    ids=str,
)
def test_a_body_is_plain_json_whatever_its_properties_claim(shop, properties):
    request = request_of_new_user(shop)
    shop.publish(PAY, request, **properties)
    wait_until(lambda: shop.balance(request["userId"]) == "3.00")


def test_an_empty_body_becomes_a_dead_letter(shop):
    shop.publish(RESULT, b"")
    [letter] = wait_until(lambda: shop.sql("orders", "SELECT queue, cause FROM dead_letter WHERE body = ''"))
    assert letter.queue == RESULT
    assert "not UTF-8 JSON" in letter.cause


def test_garbage_on_a_task_queue_is_dropped_and_ticks_go_on(shop):
    sweeps = "SELECT coalesce(sum(calls), 0) FROM tally WHERE name = 'sweep'"
    shop.publish(UPKEEP, b"", b"\xff", b"{}", b"[1]")
    shop.publish(UPKEEP, b"\xff", b"[]", content_type="application/json", application_headers={"task": "unknown"})
    shop.publish(UPKEEP, {"task": ["no", "name"]}, content_type="application/json")
    shop.publish(UPKEEP, b"", application_headers={"task": "orders.tasks.sweep"})
    wait_until(lambda: shop.value("orders", sweeps) == 1)
    wait_until(lambda: shop.depth(UPKEEP) == 0)


def test_single_records_that_wait_are_gathered_into_few_transactions(shop):
    user = shop.top_up("many", "300.00")["id"]
    with shop.connect("payments") as db, db.transaction():
        db.execute("LOCK TABLE pay")  # They wait behind the first.
        shop.publish(PAY, *({"orderSn": uuid.uuid4(), "userId": user, "amount": 1} for _ in range(300)))
    wait_until(lambda: shop.balance(user) == "0.00")
    assert shop.value("payments", "SELECT count(DISTINCT created_at) FROM pay WHERE user_id = 'many'") < 30


@pytest.mark.parametrize(
    ("chosen", "left_out", "takes_refunds"),
    [
        ([PAY, topology.REVERSE.queue], [], True),
        ([RESULT, UPKEEP], [], False),
        ([], [PAY, topology.REVERSE.queue], False),
        ([topology.REFUND.queue], [], True),
    ],
)
def test_the_refund_queue_goes_with_the_reverse_queue(chosen, left_out, takes_refunds):
    queues = celery_app.app.amqp.Queues(topology.work_queues())
    queues.select(chosen)
    queues.deselect(left_out)
    celery_app._take_refunds_with_reversals(queues)
    assert (topology.REFUND.queue in queues.consume_from) == takes_refunds
