"""Each role must refuse before it connects to anything."""

import pytest

from sandbox.embedded.ports import free_port
from sandbox.running.roles import CELERY, SECKILL
from tests.harness import wait_until
from tests.harness.forking import ForkedProcess


@pytest.mark.parametrize(
    ("role", "name", "value"),
    [
        ("serve", "SECKILL_SERVICE_KEY", ""),
        ("serve", "SECKILL_SECRET_KEY", ""),
        ("serve", "SECKILL_ORDERS_DATABASE_URL", "mysql://user:hunter2@127.0.0.1/orders"),
        ("serve", "SECKILL_JWT_PUBLIC_KEY", "hunter2"),
        ("serve", "SECKILL_JWT_SECRET", "-----BEGIN PUBLIC KEY-----\\nhunter2\\n-----END PUBLIC KEY-----"),
        ("worker", "SECKILL_BROKER_URL", ""),
        ("worker", "SECKILL_PAYMENTS_DATABASE_URL", ""),
        ("worker", "SECKILL_CLOSE_DELAY_SECONDS", "a minute"),
        ("beat", "SECKILL_ORDERS_DATABASE_URL", ""),
        ("beat", "SECKILL_BROKER_URL", "redis://:hunter2@127.0.0.1"),
    ],
)
def test_a_missing_or_wrong_setting_is_named_in_one_line(servers, terminal, role, name, value):
    command = [*SECKILL, "serve", "--port", str(free_port())] if role == "serve" else [*CELERY, role]
    env = terminal.env | servers.environment("unused") | {name: value}
    if role == "worker":
        env["PYTHONWARNINGS"] = "ignore:You're running the worker with superuser privileges"  # Celery's own, as root.
    process = ForkedProcess(role, command, env=env, log=terminal.folder / "output", cwd=terminal.folder)
    try:
        process.start()
        wait_until(lambda: process.died)
        assert process.stop() == 1
    finally:
        process.kill()
    output = process.output()
    assert len(output.splitlines()) == 1, output
    assert name in output
    assert "hunter2" not in output
