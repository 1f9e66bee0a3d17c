"""Django's PostgreSQL backend, with a deadline on every answer.

Server-side timeouts cannot end the wait for a server that went silent without closing the connection.
"""

from collections.abc import Callable
from typing import Any

import psycopg
from django.db import InternalError, OperationalError
from django.db.backends.postgresql import base
from psycopg.pq import ConnStatus, TransactionStatus

from common.postgres.deadline import current_deadline


class DeadlineConnection(psycopg.Connection[Any]):
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        seconds = timeout or current_deadline()
        try:
            return super().wait(gen, interval, seconds)
        except psycopg.OperationalError:
            if self.pgconn.status != ConnStatus.OK or self.pgconn.transaction_status != TransactionStatus.ACTIVE:
                raise
            self.pgconn.finish()
            raise psycopg.OperationalError(f"the database did not answer within {seconds:g} s") from None


def _leave_a_read_only_server(execute: Callable[..., Any], *statement: Any) -> Any:
    """After a failover the old primary may still answer. That is an outage, and a new connection may end it."""
    try:
        return execute(*statement)
    except InternalError as error:
        if not isinstance(error.__cause__, psycopg.errors.ReadOnlySqlTransaction):
            raise
        *_, context = statement
        context["connection"].connection.close()
        raise OperationalError("the database is read-only") from error.__cause__


class DatabaseWrapper(base.DatabaseWrapper):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.execute_wrappers.append(_leave_a_read_only_server)

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        connection = super().get_new_connection(conn_params)
        connection.__class__ = DeadlineConnection
        return connection
