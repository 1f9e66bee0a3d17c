"""Whether a database can take writes, and the routes that tell a load balancer."""

import logging
import time
from collections.abc import Sequence
from typing import Any

from django.db import Error, OperationalError, connections
from psycopg import errors

from common.databases import ORDERS, query, reconnecting
from common.postgres.commits import LONGEST_WAIT
from common.postgres.deadline import answer_deadline
from common.web.batcher import Batcher
from common.web.exchange import JSON, Answer
from common.web.routing import Access, Routes
from operations.monitoring.facts import ANSWER_SECONDS, Replication

logger = logging.getLogger(__name__)

PAUSE_SECONDS = 0.05  # Before a probe that several requests share, so that a flood of them costs the database little.
STALLED_SECONDS = 3  # A standby that is there confirms a commit within milliseconds.

routes = Routes()

# A small write still fits into old pages when the disk is full. This spills 140 KB to a temporary file beside the
# tables, and needs no privilege, WAL or catalog row. `tally` fails it on a database that is not set up.
PROBE = """
    SET LOCAL work_mem = '64kB';
    SELECT current_setting('transaction_read_only') = 'on', count(*), (SELECT name FROM tally LIMIT 0)
    FROM generate_series(1, 10000)
"""

# Any user may read these columns. A receiver that names a database is logical, and no standby; nor is a backup.
REPLICATION = f"""
    SELECT current_setting('synchronous_standby_names') <> '' AND NOT pg_is_in_recovery(), count(*),
        count(*) FILTER (WHERE a.datid IS NULL AND r.application_name !~ '^(pg_basebackup|pg_receivewal|barman)'),
        ({LONGEST_WAIT})
    FROM pg_stat_replication AS r JOIN pg_stat_activity AS a USING (pid)
"""

_HEADERS = [*JSON, ("cache-control", "no-store")]
ALIVE = Answer(200, _HEADERS, b'{"status":"ok"}')
READY = Answer(200, _HEADERS, b'{"status":"ready"}')
NOT_READY = Answer(503, [*_HEADERS, ("retry-after", "1")], b'{"status":"unavailable"}')


def why_not_writable(alias: str) -> str | None:
    """Raises if the database cannot be reached. Call it outside a transaction."""
    name = "orders" if alias == ORDERS else "payments"

    @reconnecting(alias)
    def probe() -> str | None:
        try:
            [(read_only, _, _)] = query(alias, PROBE)
        except OperationalError as error:
            if isinstance(error.__cause__, errors.DiskFull):
                return f"the {name} database's disk is full"
            if isinstance(error.__cause__, errors.ConfigurationLimitExceeded):
                return None  # `temp_file_limit` forbids the probe, which says nothing of the disk.
            raise
        return f"the {name} database is read-only" if read_only else None

    with answer_deadline(ANSWER_SECONDS):
        return probe()


def replication_of(alias: str) -> Replication:
    with answer_deadline(ANSWER_SECONDS):
        [(synchronous, receivers, standbys, waited)] = query(alias, REPLICATION)
    stalled = synchronous and (not receivers or waited > STALLED_SECONDS)
    return Replication(standbys=standbys, synchronous=synchronous, stalled=stalled)


def why_no_orders() -> str | None:
    """Taking an order needs only the orders database, so no other server may take this process out of service."""
    try:
        if unwritable := why_not_writable(ORDERS):
            return unwritable
        return "replication of the orders database has stalled" if replication_of(ORDERS).stalled else None
    except Error as error:
        return f"the orders database cannot be used: {error}"


def probe_for(requests: Sequence[None]) -> list[Answer]:
    if len(requests) > 1:
        time.sleep(PAUSE_SECONDS)
    if cause := why_no_orders():
        logger.warning("Not ready: %s", cause)
        connection: Any = connections[ORDERS]
        if not connection.is_new:
            connection.close()
    return [NOT_READY if cause else READY] * len(requests)


_probes: Batcher[None, Answer] = Batcher(probe_for, 100_000, size=100_000)


@routes.get("/healthz", Access.PUBLIC)
async def healthz() -> Answer:
    return ALIVE


@routes.get("/readyz", Access.PUBLIC)
async def readyz() -> Answer:
    answer = await _probes.submit(None)
    return answer if isinstance(answer, Answer) else NOT_READY
