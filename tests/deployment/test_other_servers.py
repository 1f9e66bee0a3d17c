"""A sale through PgBouncer, and on the oldest supported servers."""

import json
import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import psutil
import pytest

from sandbox.embedded.broker import PortMapper
from sandbox.embedded.home import throwaway_folder
from sandbox.embedded.ports import free_port
from sandbox.embedded.process import Process
from sandbox.embedded.servers import throwaway_servers
from tests.deployment.support import (
    DEPLOY,
    ORDERS_URL,
    PAYMENTS_URL,
    debian_program,
    deployed,
    edited,
    hold_small_sale,
    listening,
    run,
)
from tests.harness import wait_until

pytestmark = pytest.mark.long

SHORT_DELAY = {"SECKILL_CLOSE_DELAY_SECONDS": "1"}


def set_up_and_sell(system):
    system.stack.setup()
    system.stack.start()
    hold_small_sale(system)
    done = system.seckill("rehearse", "--url", system.url, "--orders", 2000, "--buyers", 100, "--json")
    assert json.loads(done.stdout)["orders"] == {"paid": 1000}
    assert system.assert_balanced()["orders"]["paid"] == 1001


@contextmanager
def pgbouncer(program, servers, name):
    """deploy/pgbouncer.ini in front of a new namespace. Yields the settings that lead through it."""
    env, port = servers.namespace(name), free_port()
    urls = {setting: urlsplit(env[setting]) for setting in (ORDERS_URL, PAYMENTS_URL)}
    with throwaway_folder() as folder:
        (folder / "users").write_text("".join(f'"{url.username}" "{url.password}"\n' for url in urls.values()))
        changes = {
            "seckill_": f"{name}_",
            "port=5432": f"port={servers.postgres.port}",
            "6432": port,
            "/etc/pgbouncer/userlist.txt": folder / "users",
            # Far fewer than the clients, so that each one's transactions land in other sessions.
            "default_pool_size = 20": "default_pool_size = 3\nserver_round_robin = 1",
        }
        (folder / "pgbouncer.ini").write_text(edited(DEPLOY / "pgbouncer.ini", changes))
        command = [program, folder / "pgbouncer.ini"]
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            command.append("--user=nobody")
        with listening(Process("PgBouncer", command, env={}, log=folder / "log"), port):
            yield {setting: env[setting].replace(f":{servers.postgres.port}/", f":{port}/") for setting in urls}
    servers.drop_namespace(name)


def test_a_sale_runs_through_pgbouncer_in_transaction_mode(servers):
    program = debian_program("pgbouncer", "pgbouncer")
    with pgbouncer(program, servers, "pooled") as env:
        with servers.postgres.connect() as db:  # Makes Django set its time zone on every connection.
            db.execute("ALTER DATABASE pooled_orders SET timezone = 'Asia/Tokyo'")
        with deployed(servers, env | SHORT_DELAY, name="pooled") as system:
            set_up_and_sell(system)
            assert system.api.get("/api/orders?goodsId=1").json()["items"][0]["createdAt"].endswith("+00:00")
            sessions = "SELECT count(*) FROM pg_stat_activity WHERE datname = 'pooled_orders' AND usename = 'orders'"
            assert system.value("orders", f"{sessions} AND pid <> pg_backend_pid()") <= 3


def test_a_sale_runs_on_debians_postgresql_15_and_rabbitmq():
    postgres = debian_program("/usr/lib/postgresql/15/bin/postgres", "postgresql-15")
    broker = debian_program("/usr/lib/rabbitmq/bin/rabbitmq-server", "rabbitmq-server")
    programs = {"postgres_programs": postgres.parent, "broker_programs": broker.parent}
    with throwaway_servers(**programs, broker_settings={}) as servers, deployed(servers, SHORT_DELAY) as system:
        set_up_and_sell(system)
        assert system.value("orders", "SHOW server_version").startswith("15.")
        # Only the TTL queue's own timers arrive here; the sweep would hide their absence.
        wait_until(lambda: system.sql("orders", "SELECT 1 FROM tally WHERE name = 'close'"))


def test_the_shipped_file_keeps_debians_rabbitmq_on_loopback_where_its_tools_reach_it(tmp_path):
    server = debian_program("/usr/lib/rabbitmq/bin/rabbitmq-server", "rabbitmq-server")
    mapper, port = PortMapper(server.parent, port=free_port(), log=tmp_path / "epmd.log"), free_port()
    env = {
        "PATH": os.defpath,
        "HOME": str(tmp_path),
        "ERL_EPMD_PORT": str(mapper.port),
        "RABBITMQ_CONF_ENV_FILE": str(DEPLOY / "rabbitmq-env.conf"),
        "RABBITMQ_NODE_PORT": str(port),
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_ALLOW_INPUT": "1",  # The script then becomes the server.
        **{f"RABBITMQ_{name}": str(tmp_path / name) for name in ("MNESIA_BASE", "LOG_BASE", "ENABLED_PLUGINS_FILE")},
    }
    broker = Process("RabbitMQ", [server, "-noinput"], env=env, log=tmp_path / "log", cwd=tmp_path)
    with listening(mapper._process, mapper.port), listening(broker, port):
        sockets = psutil.Process(broker.pid).net_connections()
        assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"] * 2
        assert (
            "rabbit@localhost"
            in run(server.with_name("rabbitmqctl"), "list_vhosts", "name", "cluster_state", env=env).stdout
        )
