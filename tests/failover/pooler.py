import os
import shutil
from urllib.parse import urlsplit

from sandbox.embedded.ports import LOOPBACK, free_port, is_free
from sandbox.embedded.process import Process
from tests.deployment.support import DEPLOY, debian_program, edited


class Pooler:
    """deploy/pgbouncer.ini in front of a pair's primary. `url` is `direct_url` by way of it."""

    def __init__(self, pair, direct_url, parent_folder):
        self._pair, self._port, address = pair, free_port(), urlsplit(direct_url)
        self._name, self._folder = address.username, parent_folder / f"pooler-{address.username}"
        self.url = f"postgresql://{self._name}:{address.password}@{LOOPBACK}:{self._port}/seckill_{self._name}"
        self._folder.mkdir()
        (self._folder / "users").write_text(f'"{self._name}" "{address.password}"\n')
        command = [debian_program("pgbouncer", "pgbouncer"), self._folder / "pgbouncer.ini"]
        if os.geteuid() == 0:
            shutil.chown(parent_folder, "nobody")
            command.append("--user=nobody")
        self._process = Process("PgBouncer", command, env={}, log=self._folder / "log")
        self.follow_the_primary()

    def follow_the_primary(self):
        changes = {
            "port=5432": f"dbname={self._name} port={self._pair.primary.clients.port}",
            "listen_port = 6432": f"listen_port = {self._port}",
            "/etc/pgbouncer/userlist.txt": self._folder / "users",
        }
        (self._folder / "pgbouncer.ini").write_text(edited(DEPLOY / "pgbouncer.ini", changes))
        self._process.kill()
        self._process.start()
        self._process.wait_until(lambda: not is_free(self._port))

    def close(self):
        self._process.kill()
