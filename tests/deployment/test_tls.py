"""TLS to the broker and the databases, with certificates that name the host "localhost" alone."""

import os
import shutil
import socket

import pytest

from sandbox.embedded.home import throwaway_folder
from sandbox.embedded.ports import free_port
from sandbox.embedded.servers import Servers
from sandbox.running.roles import ALL_ROLES, worker_command
from tests.deployment.support import BROKER_URL, ORDERS_URL, PAYMENTS_URL, Authority, deployed, hold_small_sale
from tests.harness import Namespace

pytestmark = pytest.mark.long

CA_FILE = "SECKILL_BROKER_CA_FILE"


class Secured(Namespace):
    def broker(self, host="localhost", port=None):
        address = f"127.0.0.1:{self.servers.broker.port}"
        return self.env[BROKER_URL].replace("amqp:", "amqps:").replace(address, f"{host}:{port or self.tls_port}")

    def database(self, setting, host="localhost", ca=None):
        return f"{self.env[setting].replace('127.0.0.1', host)}?sslmode=verify-full&sslrootcert={ca or self.ca}"


@pytest.fixture(scope="module")
def secured():
    with throwaway_folder() as folder:
        authority, port = Authority(folder / "ours"), free_port()
        servers = Servers(folder, disposable=True)
        servers.prepare()
        servers.broker.settings |= {
            "listeners.ssl.1": f"127.0.0.1:{port}",
            "ssl_options.certfile": authority.certificate,
            "ssl_options.keyfile": authority.key,
        }
        servers.postgres.folder.mkdir()
        for path in authority.certificate, authority.key:
            copy = shutil.copy(path, servers.postgres.folder)
            if os.geteuid() == 0:
                shutil.chown(copy, "nobody")
        servers.postgres.settings |= {"ssl": "on", "ssl_cert_file": "../server.pem", "ssl_key_file": "../server.key"}
        with servers:
            namespace = Secured(servers, "seckill", servers.env)
            namespace.tls_port, namespace.ca, namespace.wrong_ca = port, authority.ca, Authority(folder / "other").ca
            yield namespace


def test_a_sale_runs_over_tls_on_the_second_broker_url_when_the_first_is_down(secured):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        # The two differ in name, and each must be verified under its own.
        env = {
            BROKER_URL: f"{secured.broker('127.0.0.1', unheard.getsockname()[1])};{secured.broker()}",
            CA_FILE: str(secured.ca),
            ORDERS_URL: secured.database(ORDERS_URL),
            PAYMENTS_URL: secured.database(PAYMENTS_URL),
        }
        secured.seckill("setup", env=env)
        short_delay = {"SECKILL_CLOSE_DELAY_SECONDS": "1"}
        with deployed(secured.servers, short_delay, role_env=dict.fromkeys(ALL_ROLES, env)) as system:
            system.stack.start()
            hold_small_sale(system)


def refused_broker(secured, fault):
    return {
        "another CA": {BROKER_URL: secured.broker(), CA_FILE: str(secured.wrong_ca)},
        "the system's CAs": {BROKER_URL: secured.broker()},
        "another name": {BROKER_URL: secured.broker("127.0.0.1"), CA_FILE: str(secured.ca)},
    }[fault]


@pytest.mark.parametrize("fault", ["another CA", "the system's CAs", "another name"])
def test_a_command_refuses_a_broker_that_it_cannot_verify(secured, fault):
    env = refused_broker(secured, fault) | {ORDERS_URL: "", PAYMENTS_URL: ""}
    done = secured.seckill("setup", env=env, check=False)
    assert done.returncode == 1
    assert "CERTIFICATE_VERIFY_FAILED" in done.stderr


@pytest.mark.parametrize("fault", ["another CA", "another name"])
def test_a_worker_refuses_a_broker_that_it_cannot_verify(secured, fault):
    with deployed(secured.servers, roles=()) as system:
        worker = system.stack.program("worker", worker_command("payments", "wary"), refused_broker(secured, fault))
        worker.start()
        try:
            worker.wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in worker.output(), timeout=60)
        finally:
            worker.kill()


def test_a_database_that_cannot_be_verified_is_refused(secured):
    for url, cause in [
        (secured.database(ORDERS_URL, ca=secured.wrong_ca), "certificate verify failed"),
        (secured.database(ORDERS_URL, "127.0.0.1"), "does not match host name"),
    ]:
        done = secured.seckill("audit", env={ORDERS_URL: url}, check=False)
        assert done.returncode == 1
        assert cause in done.stderr
