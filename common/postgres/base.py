"""Django's PostgreSQL backend, made safe against silent servers, lost standbys and failovers."""

import time
from collections.abc import Callable
from typing import Any

import psycopg
from django.db import transaction
from django.db.backends.postgresql import base
from psycopg.pq import TransactionStatus

from common.postgres.commits import Committer, StandbyWait
from common.postgres.connection import WatchedConnection
from common.postgres.outages import OutageWrapper
from common.postgres.plans import WRITES, KeptPlans
from common.postgres.primary import READ_ONLY_SECONDS, PrimaryFinder

_finders: dict[tuple[str, ...], PrimaryFinder] = {}


def _write_in_a_transaction(execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
    """A write that committed by itself would miss the precautions of `_commit`."""
    database = rest[-1]["connection"]
    if not database.autocommit or not WRITES.search(str(sql)):
        return execute(sql, *rest)
    with transaction.atomic(using=database.alias):
        return execute(sql, *rest)


class DatabaseWrapper(base.DatabaseWrapper):
    standby_wait = StandbyWait.AFTER_WRITES  # Of the transaction that is open.
    _connected_at = 0.0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.execute_wrappers.append(_write_in_a_transaction)
        self.wrap_database_errors = OutageWrapper(self)

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        address = tuple(self.settings_dict[part] for part in ("HOST", "PORT", "NAME", "USER"))
        finder = _finders.setdefault(address, PrimaryFinder(conn_params, WatchedConnection))
        connection, timeline = finder.connect()
        connection.finder, connection.timeline = finder, timeline
        self.isolation_level = connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        self._committer = Committer(connection)
        self.kept_plans = KeptPlans(self)
        self._connected_at = time.monotonic()
        return connection

    @property
    def is_new(self) -> bool:
        """A connection that takes no writes is replaced, in case of a failover, but not while it is this young."""
        return time.monotonic() < self._connected_at + READ_ONLY_SECONDS

    def _set_autocommit(self, autocommit: bool) -> None:
        """Django calls this as each transaction begins and ends."""
        self.standby_wait = StandbyWait.AFTER_WRITES
        super()._set_autocommit(autocommit)  # type: ignore[misc]  # The stubs leave out private methods.

    def _commit(self) -> None:
        if self.connection is None or self.connection.pgconn.transaction_status == TransactionStatus.IDLE:
            return
        with self.wrap_database_errors:
            self._committer.refuse_if_standby_is_away(self.standby_wait)
            self.connection.committing = True
            try:
                self._committer.commit(self.standby_wait)
            finally:
                self.connection.committing = False
