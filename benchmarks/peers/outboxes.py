"""How fast other Django outbox libraries drain a full outbox to a quorum queue, with confirms."""

import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import psycopg
from kombu import Connection
from psycopg import sql

from benchmarks.peers.processes import Processes

QUEUE = "peer.pay"
SESSIONS_WAITING_FOR_TABLE = """
    SELECT count(*) FROM pg_locks
    WHERE NOT granted AND relation = %s::regclass
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


@dataclass(frozen=True)
class Peer:
    table: str
    relays: int
    command: Callable[[int], str]  # The management command of the n-th relay.


# The best of a search on two cores. Each publish waits for its confirm, so parallel publishes matter most.
PEERS = {
    # Tried 1 to 8 relays, batches of 100 to 500, and 1 to 16 publishing threads.
    "django-celery-outbox": Peer(
        table="celery_outbox",
        relays=4,
        command=lambda _: "celery_outbox_relay --batch-size 250 --publish-concurrency 8 --idle-time 0.05",
    ),
    # It has no batch size. Tried 2 to 12 relays, each on a stream of its own.
    "django-jaiminho": Peer(table="jaiminho_event", relays=8, command=lambda n: f"events_relay --stream {n}"),
}


def drain_rate(peer: str, env: Mapping[str, str], records: int) -> float:
    """Records a second that `peer` moves from its table to the broker in `env`."""
    chosen = PEERS[peer]
    table = sql.Identifier(chosen.table)
    settings = {"DJANGO_SETTINGS_MODULE": "relays.settings", "RELAYS_SECRET_KEY": secrets.token_urlsafe()}
    with (
        psycopg.connect(env["SECKILL_ORDERS_DATABASE_URL"], autocommit=True) as database,
        Connection(env["SECKILL_BROKER_URL"]) as broker,
        Processes({**env, **settings}) as processes,
    ):

        def number(query: Any, *parameters: object) -> int:
            return int(database.execute(query, parameters).fetchall()[0][0])

        def depth() -> int:
            return int(broker.default_channel.queue_declare(QUEUE, passive=True).message_count)

        processes.run("relays.fill", peer, str(records), str(chosen.relays))
        database.execute(sql.SQL("ANALYZE {}").format(table))
        # The lock holds every relay at its first read, so that no start-up is timed.
        with database.transaction():
            database.execute(sql.SQL("LOCK TABLE {}").format(table))
            for n in range(chosen.relays):
                processes.start("django", *chosen.command(n).split(), "--skip-checks")
            processes.wait_until(
                lambda: number(SESSIONS_WAITING_FOR_TABLE, chosen.table) == chosen.relays,
                "the relays to start",
            )
        started = time.perf_counter()
        processes.wait_until(lambda: depth() >= records, f"{peer} to drain")
        seconds = time.perf_counter() - started

        rows_left = sql.SQL("SELECT count(*) FROM {}").format(table)
        processes.wait_until(lambda: number(rows_left) == 0, f"{peer} to empty its table")
        if depth() != records:
            raise RuntimeError(f"{peer} delivered {depth()} messages for {records} records")
        broker.default_channel.queue_delete(QUEUE)
    return records / seconds
