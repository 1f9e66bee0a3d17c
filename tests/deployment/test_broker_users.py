"""The broker users of deploy/broker-users: enough for a sale, and no more."""

import os
import secrets

import amqp
import kombu
import pytest

from common.protocol import topology
from sandbox.running.roles import ALL_ROLES
from tests.deployment.support import BROKER_URL, DEPLOY, deployed, hold_small_sale, run
from tests.harness import wait_until
from tests.harness.faults import rabbitmqctl
from tests.harness.system import TEMPLATE

VHOST = "own_users"


@pytest.fixture(scope="module")
def urls(servers, django_db_setup, tmp_path_factory):
    servers.namespace(VHOST, template=TEMPLATE)
    passwords = {role: secrets.token_hex(24) for role in (*ALL_ROLES, "commands")}
    env = {f"BROKER_PASSWORD_{role.upper()}": password for role, password in passwords.items()}
    definitions = tmp_path_factory.mktemp("broker") / "definitions.json"
    definitions.write_text(run(DEPLOY / "broker-users", env=os.environ | env | {"BROKER_VHOST": VHOST}).stdout)
    rabbitmqctl(servers.broker, "import_definitions", str(definitions))
    address = f"127.0.0.1:{servers.broker.port}/{VHOST}"
    urls = {role: f"amqp://seckill-{role}:{password}@{address}" for role, password in passwords.items()}
    wait_until(lambda: may(urls["commands"], lambda channel: None))
    yield urls
    servers.drop_namespace(VHOST)


def may(url, act):
    try:
        with kombu.Connection(url, transport_options={"confirm_publish": True}) as connection:
            act(connection.ensure_connection(max_retries=0).channel())
    except (amqp.AccessRefused, amqp.NotAllowed):
        return False
    return True


def test_a_sale_runs_on_them_and_only_two_workers_may_publish_a_result(servers, urls):
    env = {BROKER_URL: urls["commands"], "SECKILL_CLOSE_DELAY_SECONDS": "1", "SECKILL_ORDER_EVENTS": "true"}
    role_env = {role: {BROKER_URL: urls[role]} for role in ALL_ROLES}
    with deployed(servers, env, name=VHOST, role_env=role_env) as system:
        system.stack.setup()
        system.stack.start()
        hold_small_sale(system)
        assert f'queue="{topology.RESULT.queue}"' in system.api.get("/metrics").text
        assert [name for name, tail in system.log_tails() if "ACCESS_REFUSED" in tail] == []

        letter = "INSERT INTO dead_letter (queue, digest, body, cause) VALUES (%s, 'junk', 'junk', 'bad')"
        system.sql("orders", letter, [topology.RESULT.queue])
        replay = "import operations.replaying as r; "
        replay += "print(r.replay_letter(r.orders_models.DeadLetter.objects.get()))"
        as_web = system.seckill("shell", "-c", replay, env=role_env["web"])
        assert "An orders worker will replay it" in as_web.stdout
        wait_until(lambda: system.value("orders", "SELECT count(*) FROM dead_letter") == 2)  # It is junk again.

    def those_who_may(act):
        return {role for role in ALL_ROLES if may(urls[role], act)}

    def publish(exchange, key):
        return lambda channel: channel.basic_publish_confirm(amqp.Message(b"[]"), exchange, key)

    result = topology.RESULT
    assert those_who_may(publish(result.exchange, result.key)) == {"payments", "orders"}
    assert those_who_may(publish("", result.queue)) == set()
    assert those_who_may(lambda channel: channel.queue_bind(result.queue, "order.exchange", "x")) <= {
        "payments",
        "orders",
    }
    assert those_who_may(lambda channel: channel.basic_get(topology.PAY.queue)) == {"payments"}
    assert those_who_may(lambda channel: channel.basic_get(topology.EVENTS.queue)) == set()
