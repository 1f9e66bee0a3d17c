"""The files in deploy/ stay in step with the roles."""

import re
import socket
import subprocess
import sys

import pytest
import yaml

from sandbox.embedded.install import installed_programs
from sandbox.running.roles import ALL_ROLES, WORKER_QUEUES
from tests.deployment.support import DEPLOY, debian_program, edited, run


def queues_in(text):
    return [tuple(names.split(",")) for names in re.findall(r" -Q ([\w.,]+)", text)]


def test_every_file_gives_each_worker_its_queues():
    expected = list(WORKER_QUEUES.values())
    units = "".join((DEPLOY / f"systemd/seckill-{role}.service").read_text() for role in ALL_ROLES)
    assert queues_in(units) == expected
    assert queues_in((DEPLOY / "compose.yaml").read_text()) == expected
    assert queues_in((DEPLOY.parent / "docs/deployment.md").read_text()) == expected


def test_systemd_accepts_the_units(tmp_path):
    analyze = debian_program("systemd-analyze", "systemd")
    for program in "seckill", "celery":  # It wants each command to exist.
        (tmp_path / program).symlink_to(sys.executable)
    for unit in (DEPLOY / "systemd").iterdir():
        (tmp_path / unit.name).write_text(edited(unit, {"/opt/seckill/current/bin": tmp_path}))
    assert "seckill-" not in run(analyze, "verify", *tmp_path.glob("*.service")).stderr


@pytest.mark.parametrize("name", ["orders", "payments"])
def test_a_databases_health_check_asks_as_its_own_user(name):
    """As root, which is no role there, it would make PostgreSQL log an error every two seconds."""
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"][f"{name}-db"]
    _, command = service["healthcheck"]["test"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        env = {"PGPORT": str(server.getsockname()[1]), "PGSSLMODE": "disable", "PGGSSENCMODE": "disable"}
        env |= service["environment"] | {"PATH": str(installed_programs())}
        with subprocess.Popen(command.replace("$$", "$"), shell=True, env=env), server.accept()[0] as client:
            assert f"user\0{name}\0database\0seckill_{name}\0".encode() in client.recv(1000)


def test_only_the_payments_worker_gets_the_providers_key_and_no_two_roles_share_a_broker_user():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    settings = {role: services[role]["environment"] for role in ALL_ROLES}
    assert [role for role in ALL_ROLES if "SECKILL_STRIPE_SECRET_KEY" in settings[role]] == ["payments"]
    for role in ALL_ROLES:
        assert settings[role]["SECKILL_BROKER_URL"].startswith(f"amqp://seckill-{role}:")
        files = re.findall(
            r"EnvironmentFile=-?/etc/seckill/(.*)", (DEPLOY / f"systemd/seckill-{role}.service").read_text()
        )
        assert [name for name in files if name.startswith("broker/")] == [f"broker/{role}.env"]
        assert ("payments-worker.env" in files) == (role == "payments")
