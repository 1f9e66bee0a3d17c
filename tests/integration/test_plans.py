"""The round trips and the planning that a small batch is spared."""

from datetime import UTC, datetime
from decimal import Decimal

import psycopg
import pytest
from django.contrib.auth.models import Group
from django.db import OperationalError, connections

from common.databases import ORDERS, StandbyWait, keeping_plans, query, query_each, transactional
from common.postgres import plans

TIMES = plans.USES_BEFORE_PREPARING + 3


def often(sql, **params):
    """The rows, which must be the same before and after the statement is prepared."""
    plain = query(ORDERS, sql, **params)
    with keeping_plans():
        assert [transactional(ORDERS)(query)(ORDERS, sql, **params) for _ in range(TIMES)] == [plain] * TIMES
    return plain


def uses_of_kept_plans():
    return query(ORDERS, "SELECT coalesce(sum(generic_plans), 0) FROM pg_prepared_statements")[0][0]


@pytest.mark.parametrize(
    "value",
    ["it's */ 100%; $1 %(value)s \\", None, True, -5, 2**40, 0.25, Decimal("9.90"), datetime(2030, 1, 1, tzinfo=UTC)],
)
def test_a_prepared_statement_takes_each_value_as_its_literal_would(databases, value):
    often("SELECT coalesce(%(value)s, NULL), %(ids)s::bigint[], 7 %% 4, ';' /* as it is */", value=value, ids=[1, 2])
    assert uses_of_kept_plans() == 3


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("SELECT jsonb_build_object('a', %(value)s)", "has no type as a parameter"),
        ("SELECT 1; SELECT %(value)s::text", "two statements"),
        ("SELECT %(value)s", b"an unforeseen type"),
        ("SELECT length(%(value)s)", "x" * (plans.LARGEST_BATCH_CHARACTERS + 1)),
    ],
    ids=["untyped", "several", "unforeseen", "large"],
)
def test_other_statements_are_planned_each_time(databases, sql, value):
    assert often(sql, value=value)
    assert uses_of_kept_plans() == 0


def test_nothing_is_prepared_on_a_session_that_a_pooler_may_give_to_others(databases, monkeypatch):
    monkeypatch.setattr(psycopg.ConnectionInfo, "backend_pid", 1)
    often("SELECT %(number)s", number=1)
    assert uses_of_kept_plans() == 0


def test_a_kept_plan_is_made_again_for_a_table_that_has_grown(databases, monkeypatch):
    def scans():
        with keeping_plans():
            query(ORDERS, "SELECT FROM growing WHERE id = %(id)s", id=1)
        return query(ORDERS, "EXPLAIN EXECUTE seckill_1(1)")[0][0].split()[0] if uses_of_kept_plans() else None

    query(ORDERS, "CREATE TEMP TABLE growing (id int PRIMARY KEY); INSERT INTO growing VALUES (1); ANALYZE growing")
    query(ORDERS, "SET plan_cache_mode = force_generic_plan")
    now = [1.0]
    monkeypatch.setattr(plans, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    assert [scans() for _ in range(TIMES)][-1] == "Seq"
    query(ORDERS, "INSERT INTO growing SELECT generate_series(2, 20000)")
    assert scans() == "Seq"
    now[0] += plans.KEPT_SECONDS + 1
    assert scans() == "Index"


def test_a_migration_that_changes_a_returned_column_is_a_passing_fault(databases):
    databases.sql("orders", "CREATE TABLE migrated (name varchar(5))")
    try:
        often("SELECT name FROM migrated")
        databases.sql("orders", "ALTER TABLE migrated ALTER name TYPE varchar(9)")
        with keeping_plans(), pytest.raises(OperationalError, match="schema has changed"):
            transactional(ORDERS)(lambda: (query(ORDERS, "SELECT"), query(ORDERS, "SELECT name FROM migrated")))()
        assert often("SELECT name FROM migrated") == []
    finally:
        databases.sql("orders", "DROP TABLE migrated")


def test_a_transaction_begins_in_the_round_trip_of_its_first_statement(databases):
    settings = [f"SHOW {name}" for name in ("lock_timeout", "enable_seqscan", "transaction_isolation")]
    query(ORDERS, "SET default_transaction_isolation = serializable")

    @transactional(ORDERS, 123)
    def work():
        assert connections[ORDERS].connection.info.transaction_status.name == "IDLE"
        return query_each(ORDERS, [*settings, "SELECT now() = statement_timestamp()"])

    assert work() == [[("123ms",)], [("off",)], [("read committed",)], [(True,)]]
    assert query(ORDERS, settings[1]) == [("on",)]


@pytest.mark.parametrize("how", ["model", "many"])
def test_its_first_statement_is_rolled_back_with_it(databases, how):
    @transactional(ORDERS)
    def fail():
        if how == "model":
            assert Group.objects.create(name="first").pk == Group.objects.get().pk
        else:
            with connections[ORDERS].cursor() as cursor:
                cursor.executemany("INSERT INTO auth_group (name) VALUES (%s)", [["first"], ["second"]])
        raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert not Group.objects.exists()


@pytest.mark.parametrize(("wait", "used"), [(StandbyWait.NOT_FOR_THE_DISK, "off"), (StandbyWait.AFTER_WRITES, "on")])
def test_with_no_standby_only_a_transaction_that_asks_for_it_skips_the_disk(databases, wait, used):
    note_at_commit = """
        CREATE TEMP TABLE written (); CREATE TEMP TABLE used (setting text);
        CREATE FUNCTION pg_temp.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO used VALUES (current_setting('synchronous_commit')); RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER note AFTER INSERT ON written INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION pg_temp.note()
    """
    query(ORDERS, note_at_commit)
    transactional(ORDERS, wait=wait)(query)(ORDERS, "INSERT INTO written DEFAULT VALUES")
    assert query(ORDERS, "SELECT setting FROM used") == [(used,)]
