"""Errors that a new connection ends are outages, whichever class PostgreSQL puts them in."""

from typing import Any

import psycopg
from django.db import OperationalError
from django.db.utils import DatabaseErrorWrapper


class OutageWrapper(DatabaseErrorWrapper):
    """Django runs every statement and commit inside one."""

    wrapper: Any  # The database.

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if isinstance(error, psycopg.InternalError | psycopg.NotSupportedError) and (outage := _outage_in(error)):
            self.wrapper.errors_occurred = True
            if not (isinstance(error, psycopg.errors.ReadOnlySqlTransaction) and self.wrapper.is_new):
                self.wrapper.connection.close()
            raise OperationalError(outage) from error
        super().__exit__(kind, error, traceback)


def _outage_in(error: psycopg.Error) -> str | None:
    if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):  # After a failover the old primary may still answer.
        return "the database is read-only"
    if error.diag.source_function == "RevalidateCachedQuery":  # A migration changed a prepared statement's columns.
        return "the schema has changed"
    if error.diag.severity_nonlocalized == "FATAL":  # Such as for a process that froze in a transaction.
        return f"the database ended the session: {error}"
    return None
