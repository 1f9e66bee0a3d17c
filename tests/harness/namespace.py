"""Two databases and a virtual host, seen from outside the product."""

import json
from collections import defaultdict
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import amqp
import psycopg
from psycopg.rows import namedtuple_row

from sandbox.embedded.process import python_environment
from sandbox.running.roles import SECKILL
from tests.harness import forking


class Namespace:
    keeps_connections = False  # Whoever sets it calls `close_connections` at the end.

    def __init__(self, servers, name, env):
        self._idle = defaultdict(list)
        self.servers = servers
        self.name = name
        self.env = env
        self.folder = servers.home.path / "namespaces" / name
        self.folder.mkdir(parents=True, exist_ok=True)

    def connect(self, service, *, superuser=False):
        """An autocommit connection to the "orders" or the "payments" database."""
        postgres = self.servers.postgres
        url = self.servers.env[f"SECKILL_{service.upper()}_DATABASE_URL"]
        return psycopg.connect(
            postgres.superuser_url if superuser else url,
            dbname=f"{self.name}_{service}",
            autocommit=True,
            row_factory=namedtuple_row,
            prepare_threshold=None,
        )

    @contextmanager
    def borrowed(self, service, *, superuser=False):
        """As `connect`, but kept for the next call: a new session costs far more than a polled statement."""
        idle = self._idle[service, superuser]
        db = _still_usable(idle) or self.connect(service, superuser=superuser)
        try:
            yield db
        finally:
            if self.keeps_connections:
                idle.append(db)
            else:
                db.close()

    def close_connections(self):
        for idle in self._idle.values():
            while idle:
                idle.pop().close()

    def sql(self, service, statement, params=None):
        """Run and commit one statement. Returns its rows as named tuples."""
        with self.borrowed(service) as db:
            cursor = db.execute(statement, params)
            return cursor.fetchall() if cursor.description else []

    def value(self, service, statement, params=None):
        """The one value that a query selects."""
        [[value]] = self.sql(service, statement, params)
        return value

    @contextmanager
    def channel(self):
        """A py-amqp channel that waits for the broker to confirm what it publishes."""
        url = urlsplit(self.servers.broker.url(self.name))
        with amqp.Connection(
            f"{url.hostname}:{url.port}",
            url.username,
            url.password,
            virtual_host=self.name,
            confirm_publish=True,
        ) as connection:
            yield connection.channel()

    def publish(self, queue, *bodies, **properties):
        """Put messages straight on a queue, with no headers. Bytes go as they are, all else as JSON."""
        with self.channel() as channel:
            channel.queue_declare(queue, passive=True)
            for body in bodies:
                raw = body if isinstance(body, bytes) else json.dumps(body, default=str).encode()
                channel.basic_publish(amqp.Message(raw, delivery_mode=2, **properties), routing_key=queue)

    def depth(self, queue):
        """Messages that wait in a queue, not counting those a consumer holds."""
        with self.channel() as channel:
            return channel.queue_declare(queue, passive=True).message_count

    def take(self, queue):
        """Remove the waiting messages from a queue, and return their bodies as bytes."""
        with self.channel() as channel:
            channel.auto_decode = False
            messages = iter(lambda: channel.basic_get(queue, no_ack=True), None)
            return [bytes(message.body or b"") for message in messages]

    def purge_queues(self, *queues):
        with self.channel() as channel:
            for queue in queues:
                channel.queue_purge(queue)

    def seckill(self, *arguments, env=None, check=True, stdin=None, timeout=120):
        """Run a `seckill` command against this namespace. Returns the `CompletedProcess`, with text."""
        __tracebackhide__ = True
        done = forking.run(
            [*SECKILL, *map(str, arguments)],
            env={**python_environment(), **self.env, **(env or {})},
            cwd=self.folder,
            stdin=stdin or "",
            timeout=timeout,
        )
        if check and done.returncode:
            raise AssertionError(f"seckill {arguments} exited {done.returncode}\n{done.stdout}{done.stderr}")
        return done

    def audit(self):
        done = self.seckill("audit", "--json", check=False)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def assert_balanced(self):
        """Returns the audit's totals."""
        __tracebackhide__ = True
        report = self.audit()
        assert report["balanced"], json.dumps(report["findings"], indent=2)
        return report["totals"]


def _still_usable(idle):
    """Tests end sessions, restart servers, and make databases read-only for a while."""
    with suppress(IndexError):  # Another thread may take the last one.
        while db := idle.pop():
            with suppress(psycopg.Error):
                if db.execute("SHOW transaction_read_only").fetchone()[0] == "off":
                    return db
            db.close()
    return None
