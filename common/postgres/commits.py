"""Committing so that what Seckill has promised survives a crash and a failover.

PostgreSQL commits on the primary first, and then waits for a synchronous standby. If that wait is broken off, the
row is visible although the standby may never get it. So a transaction that only read such a row must wait too.
"""

from enum import IntEnum
from typing import Any

import psycopg

from common.postgres.deadline import ROLE_SECONDS


class StandbyWait(IntEnum):
    """When a commit waits for the synchronous standby, if the server has one."""

    NEVER = 1  # For rows that only describe the sale. A failover may lose them.
    NOT_FOR_THE_DISK = 2  # As AFTER_WRITES, but with no standby it waits for nothing. A crash may undo its writes.
    AFTER_WRITES = 3  # For a transaction that promises nothing unless it wrote something.
    ALWAYS = 4


FSYNC_IS_OFF = "the server runs with fsync=off, so a power cut could lose orders: set fsync=on in postgresql.conf"

# Neon runs with fsync=off, because it keeps nothing on the server's disk. Its commits wait, as if for a standby named
# walproposer, until most of its safekeepers have the log on theirs.
IS_DURABLE = """(
    current_setting('fsync') = 'on'
    OR current_setting('synchronous_standby_names') = 'walproposer' AND current_setting('neon.safekeepers', true) <> ''
)"""

# PostgreSQL reports a cancelled wait only as a warning, which must therefore reach us.
_RAISE_SYNCHRONOUS_COMMIT = """
    set_config('client_min_messages', 'warning', true),
    CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
        THEN set_config('synchronous_commit', 'on', true) END
"""

_SKIP_THE_DISK = """
    CASE WHEN current_setting('synchronous_standby_names') = '' THEN set_config('synchronous_commit', 'off', true) END
"""

# A commit waits only if its transaction wrote to the log. This message follows every row that it can have read.
_WRITE_TO_THE_LOG = """
    CASE WHEN current_setting('synchronous_standby_names') <> '' AND NOT pg_is_in_recovery()
        THEN pg_logical_emit_message(true, 'seckill', '') END
"""

# Each setting lasts for one transaction, so this also works behind a pooler.
COMMIT = {
    wait: f"SELECT {IS_DURABLE}, {preparation}; COMMIT"
    for wait, preparation in {
        StandbyWait.NEVER: "set_config('synchronous_commit', 'local', true)",
        StandbyWait.NOT_FOR_THE_DISK: f"{_RAISE_SYNCHRONOUS_COMMIT}, {_SKIP_THE_DISK}",
        StandbyWait.AFTER_WRITES: _RAISE_SYNCHRONOUS_COMMIT,
        StandbyWait.ALWAYS: f"{_RAISE_SYNCHRONOUS_COMMIT}, {_WRITE_TO_THE_LOG}",
    }.items()
}

# For how many seconds the oldest commit has waited for a standby. A database user sees only its own sessions.
LONGEST_WAIT = """
    SELECT coalesce(extract(epoch FROM clock_timestamp() - min(query_start)), 0)::float8
    FROM pg_stat_activity WHERE wait_event = 'SyncRep'
"""

ABANDONED_AND_WROTE = f"""
    SELECT ({LONGEST_WAIT}) > {ROLE_SECONDS - 1}, pg_current_xact_id_if_assigned() IS NOT NULL
"""


class Committer:
    """Commits the transactions of one connection."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        self._standby_may_be_away = True
        self._wait_was_cancelled = False
        connection.add_notice_handler(self._read_notice)

    def refuse_if_standby_is_away(self, wait: StandbyWait) -> None:
        """A session whose client gave up waits until the standby is back, and no timeout of PostgreSQL's ends it.

        That client then connects again, so a new connection looks for such sessions before it adds another.
        """
        if wait is StandbyWait.NEVER or not self._standby_may_be_away:
            return
        [(self._standby_may_be_away, wrote)] = self._connection.execute(ABANDONED_AND_WROTE).fetchall()
        if self._standby_may_be_away and (wrote or wait is StandbyWait.ALWAYS):
            raise psycopg.OperationalError("replication has stalled: the synchronous standby confirms no commit")

    def commit(self, wait: StandbyWait) -> None:
        self._wait_was_cancelled = False
        [(durable, *_)] = self._connection.execute(COMMIT[wait]).fetchall()
        if self._wait_was_cancelled or not durable:
            self._connection.close()  # Callers already treat a lost connection as a commit that is in doubt.
            raise psycopg.OperationalError("the wait for the standby was cancelled" if durable else FSYNC_IS_OFF)

    def _read_notice(self, notice: psycopg.errors.Diagnostic) -> None:
        if notice.source_function == "SyncRepWaitForLSN":
            self._wait_was_cancelled = True
