"""Prepared statements for small batches, which PostgreSQL would take three times longer to plan than to run.

psycopg can prepare only a statement that travels alone, and ours share their round trips. So this uses SQL's own
PREPARE and EXECUTE, and only on a connection that no pooler shares out. Without it, an order takes 19% more CPU at
5 orders a second, and 5% more at 100.
"""

import itertools
import logging
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db import ProgrammingError, transaction

logger = logging.getLogger(__name__)

USES_BEFORE_PREPARING = 2
MOST_STATEMENTS = 200

# A plan that suits an empty table may be ruinous a minute into a sale. These two bound the harm that it can do.
KEPT_SECONDS = 3
LARGEST_BATCH_CHARACTERS = 16_000

WRITES = re.compile(r"\b(INSERT|UPDATE|DELETE|MERGE)\s")
_PREPARABLE = re.compile(r"\s*(SELECT|WITH|INSERT|UPDATE|DELETE)\s")
_PLACEHOLDER = re.compile(r"%\((\w+)\)s")

# The type that each value has as a literal. PostgreSQL infers an unknown one from the place where it stands.
_TYPES = {str: "unknown", type(None): "unknown", list: "unknown", bool: "boolean", int: "integer"}
_TYPES |= {float: "numeric", Decimal: "numeric", datetime: "timestamptz"}

_wanted = ContextVar("keeping_plans", default=False)


@contextmanager
def keeping_plans() -> Iterator[None]:
    """For work whose statements find their rows by key, so that one plan suits all values."""
    token = _wanted.set(True)
    try:
        yield
    finally:
        _wanted.reset(token)


class KeptPlans:
    """The prepared statements of one connection."""

    def __init__(self, database: Any) -> None:
        self._database = database
        self._is_own_session: bool | None = None
        self._uses: Counter[tuple[object, ...]] = Counter()
        self._prepared: dict[tuple[object, ...], str] = {}
        self._numbers = itertools.count(1)
        self._discard_at = 0.0

    def rewrite(self, statements: Sequence[str], params: Mapping[str, object]) -> tuple[list[str], Sequence[str]]:
        """Returns what must run first, and what to run in place of the statements."""
        if not _wanted.get() or sum(len(str(value)) for value in params.values()) > LARGEST_BATCH_CHARACTERS:
            return [], statements
        types = {name: _type_of(value) for name, value in params.items()}
        rewritten = [self._rewrite(sql, types) for sql in statements]
        if rewritten == statements:
            return [], statements
        first = ["SET LOCAL plan_cache_mode = force_generic_plan"]
        if time.monotonic() > self._discard_at:
            self._discard_at = time.monotonic() + KEPT_SECONDS
            first.append("DISCARD PLANS")
        return first, rewritten

    def _rewrite(self, sql: str, types: Mapping[str, str | None]) -> str:
        key = (sql, self._database.in_atomic_block, *types.items())
        if key not in self._prepared and (key in self._uses or len(self._uses) < MOST_STATEMENTS):
            self._uses[key] += 1
            if self._uses[key] > USES_BEFORE_PREPARING:
                self._prepared[key] = self._prepare(sql, types) if self._may_prepare(sql, types) else sql
        return self._prepared.get(key, sql)

    def _may_prepare(self, sql: str, types: Mapping[str, str | None]) -> bool:
        if self._is_own_session is None:  # A pooler makes up the process id that it tells its client.
            with self._database.cursor() as cursor:
                cursor.execute("SELECT pg_backend_pid()")
                self._is_own_session = cursor.fetchone()[0] == self._database.connection.info.backend_pid
        is_one_statement = _PREPARABLE.match(sql) and ";" not in sql.replace("';'", "")
        # Outside a transaction, the backend must see that a statement writes.
        hides_a_write = not self._database.in_atomic_block and WRITES.search(sql)
        has_types = all(types.get(name) for name in _PLACEHOLDER.findall(sql))
        return bool(self._is_own_session and is_one_statement and has_types and not hides_a_write)

    def _prepare(self, sql: str, types: Mapping[str, str | None]) -> str:
        name, used = f"seckill_{next(self._numbers)}", _PLACEHOLDER.findall(sql)
        positions = itertools.count(1)
        body = _PLACEHOLDER.sub(lambda _: f"${next(positions)}", sql)
        try:
            with transaction.atomic(using=self._database.alias), self._database.cursor() as cursor:
                cursor.execute(f"PREPARE {name}{_in_brackets([types[each] for each in used])} AS {body}", {})
        except ProgrammingError as error:
            logger.debug("A statement will be planned each time: %s", error)
            return sql
        # For whoever reads pg_stat_activity or the server's log.
        beginning = " ".join(re.sub(r"[%*]", "", sql).split())[:100]
        return f"/* {beginning} */ EXECUTE {name}{_in_brackets([f'%({each})s' for each in used])}"


def _type_of(value: object) -> str | None:
    return "bigint" if type(value) is int and abs(value) >= 2**31 else _TYPES.get(type(value))


def _in_brackets(items: Sequence[object]) -> str:
    return f"({', '.join(map(str, items))})" if items else ""
