"""A PostgreSQL primary with a synchronous standby, on a network that can be broken."""

import secrets
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from psycopg import sql

from sandbox.embedded.install import installed_programs
from sandbox.embedded.ports import LOOPBACK, free_port
from sandbox.embedded.postgres import SUPERUSER, Postgres
from sandbox.embedded.proxy import Proxy

SETTINGS = {
    "shared_buffers": "128MB",
    "wal_buffers": "16MB",
    "wal_keep_size": "1GB",  # What a standby that was cut off needs to catch up.
    "wal_retrieve_retry_interval": "200ms",
    "wal_receiver_timeout": "10s",
    "wal_sender_timeout": "10s",
}


class Node:
    """One server. Seckill reaches it through `clients`, and its standby through `replication`."""

    def __init__(self, name: str, postgres: Postgres) -> None:
        self.name = name
        self.postgres = postgres
        self.clients = Proxy(postgres.superuser_url)
        self.replication = Proxy(postgres.superuser_url)

    def silence(self) -> None:
        """The server runs on, but nobody hears from it."""
        self.clients.silence()
        self.replication.silence()

    def alter_system(self, name: str, value: str) -> None:
        with self.postgres.connect() as db:
            db.execute(sql.SQL("ALTER SYSTEM SET {} = {}").format(sql.Identifier(name), value))
            db.execute("SELECT pg_reload_conf()")

    def wait_until(self, condition: str) -> None:
        assert self.postgres.process
        with self.postgres.connect() as db:
            self.postgres.process.wait_until(lambda: db.execute(f"SELECT {condition}").fetchone() == (True,))

    def close(self) -> None:
        self.clients.close()
        self.replication.close()
        self.postgres.stop(checkpoint=False)


class ReplicatedPostgres:
    """Runs both servers inside a `with` block, and plays the cluster manager when it is told to.

    Data and logs go into `folder`, which must be new. This class itself connects past the proxies.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._password = secrets.token_hex(24)
        self.has_standby = False

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self.nodes = self.primary, self.standby = self._node("a", cleanup), self._node("b", cleanup)
            self.primary.postgres.start()
            self.rebuild_standby()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def create_database(self, name: str) -> str:
        """Makes a database and an owner of the same name. Returns a URL that names both nodes' `clients`."""
        password = secrets.token_hex(24)
        self.primary.postgres.ensure_role(name, password)
        self.primary.postgres.ensure_database(name, owner=name)
        hosts = ",".join(f"{LOOPBACK}:{node.clients.port}" for node in self.nodes)
        return f"postgresql://{name}:{password}@{hosts}/{name}?target_session_attrs=read-write"

    def fail_over(self) -> None:
        """Promote the standby, which then commits alone. The old primary becomes `standby`, and is left as it is.

        If it still runs, it does not know that it was replaced, and its commits wait for a standby for ever.
        """
        assert self.has_standby, "a standby that was not rebuilt lacks commits"
        self.standby.postgres.start()
        with self.standby.postgres.connect() as db:
            db.execute("SELECT pg_promote(wait => false)")
        self.standby.wait_until("NOT pg_is_in_recovery()")
        self.primary, self.standby = self.standby, self.primary
        self.has_standby = False

    def rebuild_standby(self) -> None:
        """Make `standby` a new copy of the primary, mend its links, and return once every commit waits for it."""
        primary, standby = self.primary, self.standby
        standby.postgres.copy_as_standby(primary.postgres)
        for link in (standby.clients, standby.replication, primary.replication):
            link.cut()
        standby.postgres.start()
        standby.alter_system("synchronous_standby_names", "")
        source = f"host={LOOPBACK} port={primary.replication.port} user={SUPERUSER} password={self._password}"
        standby.alter_system("primary_conninfo", source)
        primary.wait_until("EXISTS (SELECT FROM pg_stat_replication WHERE state = 'streaming')")
        primary.alter_system("synchronous_standby_names", "ANY 1 (*)")
        with primary.postgres.connect() as db:
            db.execute("CHECKPOINT")  # Commits start to wait only when the checkpointer has read the setting.
            [(written,)] = db.execute("SELECT pg_current_wal_flush_lsn()::text")
        primary.wait_until(f"EXISTS (SELECT FROM pg_stat_replication WHERE flush_lsn >= '{written}')")
        self.has_standby = True

    def _node(self, name: str, cleanup: ExitStack) -> Node:
        postgres = Postgres(
            installed_programs(),
            self._folder / name,
            port=free_port(),
            password=self._password,
            log=self._folder / f"postgres-{name}.log",
            settings=SETTINGS,
        )
        node = Node(name, postgres)
        cleanup.callback(node.close)
        return node
