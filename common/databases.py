"""The two databases, and transactions on them."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import orjson
from django.conf import settings
from django.db import DatabaseError, InterfaceError, OperationalError, connections, transaction
from psycopg import errors
from psycopg.types.datetime import TimestamptzLoader

from common.postgres.commits import StandbyWait as StandbyWait
from common.postgres.opening import Opening
from common.postgres.plans import keeping_plans as keeping_plans

ORDERS = "default"  # Also holds the staff and beat tables, which Django expects under this name.
PAYMENTS = "payments"
URL_SETTINGS = {ORDERS: "SECKILL_ORDERS_DATABASE_URL", PAYMENTS: "SECKILL_PAYMENTS_DATABASE_URL"}

UNAVAILABLE = (OperationalError, InterfaceError)  # Down, silent, or a lock was not granted in time.

# Batches reach their rows by index probes in the order given. Statistics taken on near-empty tables would
# otherwise choose scans that are ruinous seconds into a sale. The idle timeout frees the locks of a client
# that froze or was cut off. All of it is LOCAL, so nothing outlives the transaction behind a pooler.
BOUND_THE_TRANSACTION = [
    "SET LOCAL statement_timeout = '10s'",
    "SET LOCAL idle_in_transaction_session_timeout = '10s'",
    "SET LOCAL enable_seqscan = off",
    "SET LOCAL enable_bitmapscan = off",
    "SET LOCAL enable_hashjoin = off",
    "SET LOCAL enable_mergejoin = off",
    "SET LOCAL jit = off",
]
TRIES = 5
_JSON_ESCAPE = re.compile(r'\\(?:u....|[^"])')  # Not of a quote, which needs no change and fills a column of JSON.

P = ParamSpec("P")
R = TypeVar("R")


def is_configured(alias: str) -> bool:
    """Whether this process was given the database's URL. A role may hold only its own."""
    return bool(settings.DATABASES[alias].get("NAME"))


def query(alias: str, sql: str, /, **params: object) -> list[Any]:
    """Run named statements, several in one round trip if need be. Returns the rows of the last, if it has any."""
    return query_each(alias, [sql], **params)[-1]


def query_each(alias: str, statements: Iterable[str], /, **params: object) -> list[list[Any]]:
    """The rows of each statement, in one round trip. Each takes its own snapshot, after the one before it ended."""
    database: Any = connections[alias]
    with database.cursor() as cursor:
        first, statements = database.kept_plans.rewrite(list(statements), params)
        # psycopg's own loader, which is in C. Django's only adds the session's time zone again, in Python.
        cursor.cursor.adapters.register_loader("timestamptz", TimestamptzLoader)
        cursor.execute(";".join([*first, *statements]), params)
        results: list[list[Any]] = []
        while not results or cursor.cursor.nextset():
            results.append(cursor.cursor.fetchall() if cursor.cursor.pgresult.nfields else [])
        return results[len(first) :]


def as_json(rows: object) -> str:
    """A whole batch as one parameter, for jsonb_to_recordset."""
    return orjson.dumps(rows, default=str).decode()


def as_array(values: Iterable[object]) -> str:
    """An array literal, made far faster than by psycopg. JSON quotes alike, but for control characters."""
    elements = as_json(list(values))[1:-1]
    return f"{{{_JSON_ESCAPE.sub(_as_in_an_array, elements)}}}"


def _as_in_an_array(escape: re.Match[str]) -> str:
    character: str = orjson.loads(f'"{escape[0]}"')
    return f"\\{character}"


class Columns:
    """Rows that travel as one array for each column. As JSON objects, they take 8% more CPU in the benchmark `hot`."""

    def __init__(self, **types: str) -> None:
        self.types = types
        self.names = ", ".join(types)
        self.unnest = f"unnest({', '.join(f'%({name})s::{kind}[]' for name, kind in types.items())})"

    def of(self, rows: Iterable[Sequence[object]]) -> dict[str, str]:
        """The parameters of `unnest`, which fills an empty array with NULLs. Some column must have a value."""
        columns = zip(self.types, zip(*rows, strict=True), strict=True)
        return {name: as_array(() if values.count(None) == len(values) else values) for name, values in columns}


def is_lock_timeout(error: BaseException) -> bool:
    return isinstance(error.__cause__, errors.LockNotAvailable)


@contextmanager
def ignoring_lock_timeout() -> Iterator[None]:
    try:
        yield
    except OperationalError as error:
        if not is_lock_timeout(error):
            raise


def lost_a_race(error: BaseException) -> bool:
    return isinstance(error.__cause__, errors.DeadlockDetected | errors.UniqueViolation)


def wait_for_standby(alias: str) -> None:
    """Make the open transaction's commit wait, because an answer will rest on a row that it has only read."""
    connection: Any = connections[alias]
    assert connection.in_atomic_block, "only a commit can wait for the standby"
    connection.standby_wait = StandbyWait.ALWAYS


def transactional(
    alias: str, lock_timeout_ms: int = 2000, *, wait: StandbyWait = StandbyWait.ALWAYS
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Run a function in one bounded transaction, and again if it certainly did not commit.

    When it returns, the synchronous standby has all that it wrote and all that it read, unless `wait` asks for less.

    A loser of a deadlock or of a unique constraint runs again and sees what the winner wrote. So does one
    whose kept connection is dead or read-only. A failure of the commit itself is never retried.
    """

    bounds = [f"SET LOCAL lock_timeout = {lock_timeout_ms:d}", *BOUND_THE_TRANSACTION]

    def decorate(work: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(work)
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            connection: Any = connections[alias]
            nested = connection.in_atomic_block
            tries_left = 1 if nested else TRIES
            while True:
                tries_left -= 1
                reused, was_new, opening = connection.connection is not None, connection.is_new, Opening(bounds)
                try:
                    with transaction.atomic(using=alias), connection.execute_wrapper(opening):
                        connection.standby_wait = max(wait, connection.standby_wait) if nested else wait
                        result = work(*args, **kwargs)
                        if not opening.arrived:  # Even a transaction with no statement must wait for the standby.
                            query(alias, "SELECT")
                        return result
                except (DatabaseError, InterfaceError) as error:
                    read_only = isinstance(error.__cause__, errors.ReadOnlySqlTransaction)
                    stale = reused and ((read_only and not was_new) or opening.found_connection_dead)
                    if not tries_left or not (stale or lost_a_race(error)):
                        raise
                    if stale:
                        connection.close()

        return run

    return decorate


def query_in_transaction(alias: str, sql: str, /, **params: object) -> list[Any]:
    """`query`, with the bounds and the retries of `transactional`."""
    return transactional(alias)(query)(alias, sql, **params)


def reconnecting(alias: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Run a read again on a new connection if the one kept from before turns out to be dead."""

    def decorate(read: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(read)
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            may_be_stale = connections[alias].connection is not None
            try:
                return read(*args, **kwargs)
            except UNAVAILABLE:
                if not may_be_stale:
                    raise
                connections[alias].close()
                return read(*args, **kwargs)

        return run

    return decorate
