"""An operator's reads, which must not weigh on the sale."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction

from common.databases import query

# Statistics taken while a table was small would choose to scan all of it.
ONE_BOUNDED_SNAPSHOT = """
    SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;
    SET LOCAL statement_timeout = '10s';
    SET LOCAL enable_seqscan = off;
    SET LOCAL jit = off
"""


@contextmanager
def snapshot(alias: str) -> Iterator[None]:
    with transaction.atomic(using=alias):
        query(alias, ONE_BOUNDED_SNAPSHOT)
        yield
