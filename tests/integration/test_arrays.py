"""Batches that travel to PostgreSQL as array literals."""

from datetime import UTC, datetime
from decimal import Decimal

from common.databases import ORDERS, Columns, as_array, query


def test_any_text_arrives_as_it_was(databases):
    texts = [*map(chr, range(1, 0x100)), "", "NULL", None, "{a,b}", " 鞋 😀\u2028"]
    texts += [r"\n", "\\\n", r"\u0041", '\\"', '"\n']
    assert query(ORDERS, "SELECT %(texts)s::text[]", texts=as_array(texts)) == [(texts,)]


def test_rows_arrive_whole_although_a_column_is_empty(databases):
    columns = Columns(nothing="text", amount="numeric", at="timestamptz")
    rows = [(None, Decimal("9999999999999999.99"), None), (None, None, datetime(2040, 1, 2, 3, 4, 5, 60, UTC))]
    assert query(ORDERS, f"SELECT * FROM {columns.unnest}", **columns.of(rows)) == rows
