"""How single values are read."""

import os
import runpy
import sys
from unittest import mock

import psycopg
import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db.utils import ConnectionHandler

from tests.deployment.support import BROKER_URL, ORDERS_URL, run
from tests.listeners import dead_port

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
TRACING = {ENDPOINT: "http://127.0.0.1:4318"}

pytestmark = pytest.mark.filterwarnings("ignore:'seckill_project.settings' found in sys.modules")


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The settings that these variables give. Nothing is connected to."""
    monkeypatch.chdir(tmp_path)

    def settings_from(variables):
        with mock.patch.dict(os.environ, {"SECKILL_HOME": str(tmp_path), **variables}, clear=True):
            return runpy.run_module("seckill_project.settings")

    return settings_from


def python(terminal, code, env):
    env = terminal.env | {"DJANGO_SETTINGS_MODULE": "seckill_project.settings", **env}
    return run(sys.executable, "-c", code, env=env, cwd=terminal.folder)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SECKILL_TIME_ZONE", "Mars/hunter2"),
        ("SECKILL_TIME_ZONE", "+08:00"),
        ("SECKILL_TIME_ZONE", "Europe"),
        ("SECKILL_TIME_ZONE", "../hunter2"),
        ("SECKILL_WEBHOOK_URL", "ftp://127.0.0.1/hunter2"),
        ("SECKILL_WEBHOOK_URL", "http://127.0.0.1/hunter2-with-no-secret"),
        ("SECKILL_WEBHOOK_SECRET", "hunter2" + "A" * 33),
        ("SECKILL_WEBHOOK_SECRET", "whsec_hunter2A"),
        ("SECKILL_WEBHOOK_SECRET", "whsec_hunter2!" + "A" * 33),
        ("SECKILL_WEBHOOK_CONCURRENCY", "0"),
        ("SECKILL_CURRENCY", "hunter2"),
        ("SECKILL_PAY_WITHIN_SECONDS", "nan"),
        ("SECKILL_PROVIDER_CALLS_PER_SECOND", "0"),
        ("SECKILL_PROVIDER_POLL_SECONDS", "hourly"),
        ("SECKILL_STRIPE_API_BASE", "hunter2"),
        ("SECKILL_JWT_JWKS_URL", "hunter2"),
        (ENDPOINT, "hunter2:4317"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_TRACES_SAMPLER", "ratio"),
        ("OTEL_TRACES_SAMPLER_ARG", "1%"),
        (BROKER_URL, "amqps://u:hunter2@127.0.0.1/seckill?ssl=1"),
        (BROKER_URL, "amqp://u:p@127.0.0.1/seckill;amqp://u:hunter2@127.0.0.2/seckill?heartbeat=5"),
        (ORDERS_URL, "postgresql://u:hunter2@127.0.0.1/orders?sslmod=require"),
        (ORDERS_URL, "postgresql://u:p@hunter2@127.0.0.1/orders"),
        (ORDERS_URL, "postgresql://u:hunter2@127.0.0.1:5432,127.0.0.2:port/orders"),
        (ORDERS_URL, "postgresql://u:hunter2%ff@127.0.0.1/orders"),
        (ORDERS_URL, "postgresql://u:hunter2@127.0.0.1"),
    ],
)
def test_a_wrong_value_is_named_in_one_line_and_not_repeated(read, name, value):
    with pytest.raises(ImproperlyConfigured, match=name) as refusal:
        read(TRACING | {name: value})
    assert "\n" not in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "host", "port"),
    [
        ("postgresql://u:p%40ss+@%2Fvar%2Frun%2FPostgres/db", "/var/run/Postgres", ""),
        ("postgresql:///db?host=/var/run/postgresql&port=5433&user=u&password=p%40ss+", "/var/run/postgresql", "5433"),
        ("postgres://u:p%40ss+@[::1]:5432,h2,h3:5434/db", "::1,h2,h3", "5432,,5434"),
    ],
)
def test_a_database_url_means_what_it_means_to_libpq(read, url, host, port):
    database = read({ORDERS_URL: url})["DATABASES"]["default"]
    assert [database[part] for part in ("HOST", "PORT", "NAME", "USER", "PASSWORD")] == [host, port, "db", "u", "p@ss+"]


def test_a_failover_url_passes_over_a_dead_host_and_a_read_only_one(read, databases):
    def connect(port, query):
        url = databases.env[ORDERS_URL].replace("@", f"@127.0.0.1:{port},") + query
        connection = ConnectionHandler(read({ORDERS_URL: url})["DATABASES"])["default"]
        return connection.get_new_connection(connection.get_connection_params())

    # Two ports, because a process keeps the parameters with which it first reached a list of hosts.
    with dead_port(silent=False) as one, dead_port(silent=False) as another:
        with connect(one, "?target_session_attrs=read-write") as db:
            assert db.execute("SELECT count(*) FROM orders").fetchone() == (0,)
        with pytest.raises(psycopg.OperationalError, match="read-only"):
            connect(another, "?target_session_attrs=read-write&options=-c%20default_transaction_read_only%3Don")


def test_the_variables_of_a_shops_own_celery_app_do_not_move_the_workers(terminal):
    (terminal.folder / ".env").write_text("CELERY_BROKER_URL=memory://a\nCELERY_RESULT_BACKEND=cache+memory://\n")
    env = {"CELERY_BROKER_READ_URL": "memory://b", "CELERY_BROKER_WRITE_URL": "memory://c"}
    code = """from seckill_project.celery import app
print(app.connection_for_read().virtual_host, app.connection_for_write().virtual_host, app.conf.result_backend)"""
    assert python(terminal, code, env | {BROKER_URL: "amqp://u:p@127.0.0.1/ours"}).stdout == "ours ours None\n"


@pytest.mark.parametrize("switch", [{ENDPOINT: ""}, {"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_tracing_can_be_switched_off(read, switch):
    assert (read(TRACING)["TRACING"], read(TRACING | switch)["TRACING"]) == (True, False)


def test_without_the_extra_an_endpoint_is_only_warned_of(read, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http", None)
    assert not read(TRACING)["TRACING"]
    assert "seckill[tracing]" in caplog.text


def test_with_tracing_off_no_role_imports_opentelemetry_and_logs_stay_in_utc(terminal, servers):
    code = """import logging, sys
import seckill_project.asgi, seckill_project.celery
seckill_project.celery.app.loader.import_default_modules()
print("common.tracing" in sys.modules, [name for name in sys.modules if name.startswith("opentelemetry")])
logging.root.handle(logging.makeLogRecord({"created": 0, "levelno": logging.ERROR}))"""
    done = python(terminal, code, servers.environment("unused") | {"SECKILL_TIME_ZONE": "Asia/Tokyo", ENDPOINT: ""})
    assert done.stdout == "True []\n"
    assert done.stderr.startswith("1970-01-01 00:00:00")
