"""Sending a transaction's BEGIN and settings along with its first statement, which saves two round trips.

Without it, an order takes 9% more CPU at 5 orders a second. From 100 a second, batches hide the difference.
"""

from collections.abc import Callable
from typing import Any

from psycopg.pq import TransactionStatus

BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_BEGUN = (TransactionStatus.INTRANS, TransactionStatus.INERROR)


class Opening:
    """For Django's `execute_wrapper`, around one atomic block."""

    def __init__(self, settings: list[str]) -> None:
        self._settings = settings
        self.arrived = False
        self.found_connection_dead = False

    def __call__(self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
        if self.arrived:
            return execute(sql, params, many, context)
        if many or not isinstance(sql, str):  # These cannot be joined to other statements.
            with context["connection"].cursor() as cursor:
                cursor.execute("SELECT")
            return execute(sql, params, many, context)
        connection, statements = context["connection"].connection, self._settings
        if connection.pgconn.transaction_status == TransactionStatus.IDLE:
            connection.autocommit = True  # Or psycopg would send a BEGIN of its own. Django's COMMIT still ends ours.
            statements = [BEGIN, *statements]
        try:
            result = execute(";".join([*statements, sql]), params, many, context)
        finally:
            self.arrived = connection.pgconn.transaction_status in _BEGUN
            self.found_connection_dead = connection.closed
        for _ in statements:
            context["cursor"].nextset()
        return result
