"""The files in deploy/ stay in step with the roles."""

import re
import sys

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
