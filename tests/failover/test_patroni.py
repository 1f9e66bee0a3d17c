"""docs/high-availability.md, followed as written. `patroni` and `etcd` must be on the PATH, for any user to run."""

import json
import os
import random
import re
import secrets
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from sandbox.embedded import guardian
from sandbox.embedded.home import throwaway_folder
from sandbox.embedded.install import installed_programs
from sandbox.embedded.process import Process
from tests.deployment.support import DEPLOY, ROOT, edited
from tests.failover.sale import sale_in
from tests.failover.support import running
from tests.harness import System, wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

COMMANDS = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/high-availability.md").read_text(), re.DOTALL)
_, WRITE_SETTINGS, ETCD, PATRONI, LIST, CREATE_DATABASES, SWITCH_OVER, COMMIT_ALONE = COMMANDS
SECRETS = ("SUPERUSER", "REPLICATION", "API", "ORDERS", "PAYMENTS")
ACCOUNT = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}


class Machine:
    """A loopback address and a folder stand for one machine."""

    def __init__(self, number, folder, network, passwords):
        self.name, self.folder = f"db{number}", folder / f"db{number}"
        programs = installed_programs()
        self._env = {
            "N": str(number),
            "PATH": f"{programs}:{os.environ['PATH']}",
            "HOME": str(self.folder),
            **passwords,
        }
        self._changes = {
            "10.0.0.": network,
            "/etc/patroni": str(self.folder),
            "/var/lib/postgresql": str(self.folder),
            "/opt/patroni/bin/": "",
            "/usr/lib/postgresql/15/bin": str(programs),
        }
        self.folder.mkdir()
        # A watchdog would reset the machine that runs the tests.
        (self.folder / "patroni.yml").write_text(edited(DEPLOY / "patroni.yml", {"mode: required": "mode: 'off'"}))
        if ACCOUNT:
            for path in (folder, self.folder):
                shutil.chown(path, ACCOUNT["user"])
        self._load_settings = ""
        self.run(WRITE_SETTINGS)
        self._load_settings = WRITE_SETTINGS.splitlines()[-1]
        self.etcd, self.patroni = self._service("etcd", ETCD), self._service("patroni", PATRONI)

    def run(self, command, *, check=True, **variables):
        options = {"env": self._env | variables, "cwd": self.folder, "timeout": 120, **ACCOUNT}
        done = subprocess.run(self._shell(command), capture_output=True, text=True, **options)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout

    def postmaster(self):
        """Patroni detaches it, so it is not among that process's children."""
        with suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int((self.folder / "seckill/postmaster.pid").read_text().split()[0]))
            return process if Path(process.cwd()) == self.folder / "seckill" else None

    def lose_power(self):
        self.patroni.kill()
        self.etcd.kill()
        self.crash_postgres()

    def crash_postgres(self):
        if postmaster := self.postmaster():
            for process in (postmaster, *postmaster.children()):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            guardian.release(postmaster.pid)

    def _service(self, name, command):
        log = self.folder.parent / f"{self.name}-{name}.log"
        return Process(name, self._shell(f"exec {command}"), env=self._env, log=log, cwd=self.folder, **ACCOUNT)

    def _shell(self, command):
        script = f"{self._load_settings}\n{command}"
        for old, new in self._changes.items():
            script = script.replace(old, new)
        return ["/bin/sh", "-ec", script]


@pytest.fixture
def machines():
    if not (shutil.which("patroni") and shutil.which("etcd")):
        pytest.skip("needs etcd, and Patroni from `pip install 'patroni[etcd3,psycopg3]'`")
    network = f"127.{random.randint(1, 250)}.{random.randint(1, 250)}."
    passwords = {f"{name}_PASSWORD": secrets.token_hex(24) for name in SECRETS}
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(throwaway_folder())
        cleanup.callback(lambda: [print(log.name, log.read_text()[-2000:]) for log in folder.glob("*-patroni.log")])
        started = [Machine(number, folder, network, passwords) for number in (1, 2, 3)]
        for machine in started:
            cleanup.callback(machine.lose_power)
            machine.etcd.start()
            machine.patroni.start()
        yield {machine.name: machine for machine in started}


def wait_for_roles(machines, *wanted):
    """The machine that has each of these roles, once `patronictl list` shows them all at work."""
    asked = next(machine for machine in machines.values() if machine.patroni.running)

    def listed():
        members = json.loads(asked.run(f"{LIST.strip()} --format json", check=False) or "[]")
        roles = {each["Role"]: each["Member"] for each in members if each.get("State") in ("running", "streaming")}
        return roles.keys() >= set(wanted) and [machines[roles[role]] for role in wanted]

    found = wait_until(listed, timeout=180, interval=1)
    for machine in found:
        guardian.watch(machine.postmaster().pid, signal.SIGQUIT)
    return found


def report_the_pause(event, sale, began, new_leader):
    sale.wait_for_orders()
    accepted = sorted(sale.accepted_at.values())
    pause, resumed = max((later - earlier, later) for earlier, later in pairwise(accepted) if later > began)
    history = max((new_leader.folder / "seckill/pg_wal").glob("*.history"))  # Written at the promotion.
    promoted = history.stat().st_mtime - time.time() + time.monotonic()
    print(f"{event}: no order for {pause:.1f} s, and the first {resumed - promoted:.1f} s after the promotion.")


def test_a_sale_survives_a_switchover_a_crash_a_killed_leader_and_the_loss_of_the_last_standby(machines, servers):
    leader, standby, _ = wait_for_roles(machines, "Leader", "Sync Standby", "Replica")
    urls = dict(re.findall(r"^(SECKILL_\w+)='(.*)'$", leader.run(CREATE_DATABASES), re.MULTILINE))
    assert len(urls) == 2
    servers.broker.add_vhost("patroni")
    with running(System(servers, "patroni", servers.environment("patroni") | urls)) as shop, sale_in(shop) as sale:
        assert "waits for none" not in shop.seckill("status").stdout

        began = time.monotonic()
        assert "Successfully switched over" in leader.run(SWITCH_OVER, STANDBY=standby.name)
        report_the_pause("Switchover", sale, began, standby)

        leader, standby, _ = wait_for_roles(machines, "Leader", "Sync Standby", "Replica")
        began = time.monotonic()
        leader.crash_postgres()
        # By default, Patroni would restart it as the leader, however long its recovery took.
        wait_until(lambda: wait_for_roles(machines, "Leader") == [standby], timeout=120, interval=1)
        wait_until(lambda: max(sale.accepted_at.values()) > began + 2, timeout=120)
        report_the_pause("Crashed PostgreSQL", sale, began, standby)

        leader, standby, last = wait_for_roles(machines, "Leader", "Sync Standby", "Replica")
        began = time.monotonic()
        leader.lose_power()
        wait_until(lambda: max(sale.accepted_at.values()) > began + 2, timeout=120)
        report_the_pause("Killed leader", sale, began, standby)
        assert wait_for_roles(machines, "Leader", "Sync Standby") == [standby, last]

        last.patroni.stop()
        wait_until(lambda: shop.api.get("/readyz").status_code == 503)
        assert "replication of the orders database has stalled" in shop.seckill("status").stdout
        standby.run(COMMIT_ALONE)
    servers.broker.delete_vhost("patroni")
