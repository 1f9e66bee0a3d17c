"""Two of every role on a three-node RabbitMQ cluster, which loses its queues' leader in mid-sale."""

import asyncio
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from sandbox.embedded.broker import Broker
from sandbox.embedded.ports import free_port
from sandbox.embedded.servers import throwaway_servers
from sandbox.load.client import Target
from sandbox.load.crowd import ACCEPTED, Crowd, Purchase
from sandbox.running.roles import ALL_ROLES
from tests.deployment.support import BROKER_URL, deployed, wait_until_settled
from tests.harness import wait_until
from tests.harness.faults import rabbitmqctl

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]

UNITS = 20_000
RATE = 20
BUYERS = [f"buyer-{number}" for number in range(10)]  # The first has no account.


@pytest.fixture
def cluster():
    """The servers, and the broker's nodes by name."""
    with throwaway_servers() as servers, ExitStack() as cleanup:
        first, home = servers.broker, servers.home
        others = [
            Broker(
                first.programs,
                home.path / name,
                port=free_port(),
                distribution_port=free_port(),
                mapper=first.mapper,
                password=home.secret("broker_password"),
                cookie=home.secret("erlang_cookie"),
                log=home.logs / f"{name}.log",
                name=name,
            )
            for name in ("second", "third")
        ]
        for node in others:
            cleanup.callback(node.kill)
            node.start(wait=False)
        for node in others:
            node.start()
            rabbitmqctl(node, "join_cluster", first.node)
        yield servers, {node.node: node for node in (first, *others)}


def pay_queue(node):
    columns = "name", "leader", "online"
    queues = json.loads(rabbitmqctl(node, "list_queues", "--vhost=seckill", "--formatter=json", *columns))
    return next(queue for queue in queues if queue["name"] == "order.pay.queue")


def wait_for_payment_of_a_new_order(system):
    moment = system.value("orders", "SELECT now()")
    paid = "SELECT count(*) FROM orders WHERE created_at > %s AND paid_at IS NOT NULL"
    wait_until(lambda: system.value("orders", paid, [moment]), timeout=120, interval=0.2)


def test_a_sale_outlasts_the_queue_leader_and_a_restart_of_every_role(cluster):
    servers, nodes = cluster
    env = {
        BROKER_URL: ";".join(node.url() for node in nodes.values()),
        "SECKILL_CLOSE_DELAY_SECONDS": "2",
        "SECKILL_REPLY_TIMEOUT_SECONDS": "5",
    }
    with deployed(servers, env, roles=ALL_ROLES * 2) as system, ThreadPoolExecutor(1) as background:
        system.stack.setup()
        system.stack.start()
        system.put_item(price="1.00", stock=UNITS)
        for buyer in BUYERS[1:]:
            system.top_up(buyer, f"{UNITS}.00")
        enough = threading.Event()
        buyers = itertools.takewhile(lambda _: not enough.is_set(), itertools.cycle(BUYERS))
        targets = [Target(url, system.service_key) for url in system.stack.urls]
        purchases = (Purchase(buyer, 1) for buyer in buyers)
        crowd = Crowd(targets, purchases, seconds=UNITS / RATE, connections=20, rate=RATE)
        rush = background.submit(asyncio.run, crowd.run())
        try:
            wait_for_payment_of_a_new_order(system)
            before = pay_queue(servers.broker)
            assert sorted(before["online"]) == sorted(nodes)
            leader = nodes.pop(before["leader"])
            assert leader is servers.broker  # So it is also the node that every role is connected to.
            leader.kill()
            wait_for_payment_of_a_new_order(system)
            assert pay_queue(next(iter(nodes.values())))["leader"] in nodes
            leader.start()

            for process in system.stack.processes.values():
                assert process.stop(75) == 0, process.name
                wait_for_payment_of_a_new_order(system)
                process.start()
                system.stack.wait_ready()
        finally:
            enough.set()
        rush.result()
        wait_until_settled(system)

        assert set(crowd.told) == {ACCEPTED}
        told = {
            outcome.order_sn: "closed" if outcome.purchase.user_id == BUYERS[0] else "paid"
            for outcome in crowd.outcomes
        }
        stored = "SELECT order_sn::text, CASE status WHEN 1 THEN 'paid' WHEN 3 THEN 'closed' END FROM orders"
        assert dict(system.sql("orders", stored)) == told
        assert system.assert_balanced()["money"]["charged"] == f"{list(told.values()).count('paid')}.00"
