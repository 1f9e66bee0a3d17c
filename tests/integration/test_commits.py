"""Commits on a server whose own settings would lose them."""

import time
from contextlib import contextmanager, suppress

import psycopg
import pytest
from django.contrib.auth.models import Group
from django.db import OperationalError, connections, transaction

from common.databases import ORDERS, query, transactional
from common.postgres import base
from common.postgres.connection import WatchedConnection
from common.postgres.primary import READ_ONLY_SECONDS
from operations.monitoring import readiness
from sandbox.embedded.home import throwaway_folder
from sandbox.embedded.ports import free_port
from sandbox.embedded.postgres import Postgres
from tests.harness import wait_until

# A deferred trigger runs as the transaction commits, and so sees the setting that the commit will use.
RECORD_THE_SETTING = """
    CREATE TABLE used_at_commit (setting text);
    CREATE FUNCTION record_setting() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO used_at_commit VALUES (current_setting('synchronous_commit')); RETURN NULL;
    END $$;
    CREATE CONSTRAINT TRIGGER record_setting AFTER INSERT ON auth_group INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION record_setting()
"""


def add_group():
    Group.objects.create(name="staff")


WRITERS = {
    "a service function": transactional(ORDERS)(add_group),
    "the admin's atomic block": transaction.atomic(add_group),
    "a single statement": add_group,
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(("given", "used"), [("off", "on"), ("local", "on"), ("remote_apply", "remote_apply")])
def test_synchronous_commit_is_raised_for_every_write_and_never_lowered(databases, writer, given, used):
    databases.sql("orders", RECORD_THE_SETTING)
    try:
        query(ORDERS, f"SET synchronous_commit = {given}")
        WRITERS[writer]()
        assert databases.value("orders", "SELECT setting FROM used_at_commit") == used
        assert query(ORDERS, "SHOW synchronous_commit") == [(given,)]  # Nothing is left for a pooler's next client.
    finally:
        databases.sql("orders", "DROP FUNCTION record_setting CASCADE; DROP TABLE used_at_commit")


def test_a_transaction_reads_what_is_committed_whatever_the_server_s_default(databases):
    query(ORDERS, "SET default_transaction_isolation = 'repeatable read'")
    assert transactional(ORDERS)(query)(ORDERS, "SHOW transaction_isolation") == [("read committed",)]


@pytest.mark.parametrize("next_step", [add_group, lambda: None], ids=["a statement", "the commit"])
def test_a_process_that_froze_in_a_transaction_meets_an_outage_and_not_a_bug(databases, next_step):
    @transactional(ORDERS)
    def freeze():
        [(pid,)] = query(ORDERS, "SET LOCAL idle_in_transaction_session_timeout = 50; SELECT pg_backend_pid()")
        wait_until(lambda: not databases.value("orders", "SELECT count(*) FROM pg_stat_activity WHERE pid = %s", [pid]))
        next_step()

    with pytest.raises(OperationalError, match="idle-in-transaction timeout"):
        freeze()
    add_group()


@contextmanager
def connected_to(postgres):
    address = {"PORT": str(postgres.port), "NAME": "postgres", "USER": "postgres", "PASSWORD": "secret"}
    connection = connections[ORDERS].copy()
    connection.settings_dict |= address
    try:
        yield connection
    finally:
        connection.close()


def test_a_server_with_fsync_off_is_refused_unless_it_commits_to_neons_safekeepers(databases):
    with throwaway_folder() as folder:
        postgres = Postgres(
            databases.servers.postgres.programs,
            folder / "postgres",
            port=free_port(),
            password="secret",
            log=folder / "log",
            settings={"fsync": "off", "shared_buffers": "16MB"},
        )
        postgres.start()
        try:
            with connected_to(postgres) as connection, pytest.raises(OperationalError, match="set fsync=on"):
                connection.ensure_connection()
            # These are the settings of Neon's sample configuration. Neon itself does not run here.
            postgres.stop(checkpoint=False)
            postgres.settings["synchronous_standby_names"] = "walproposer"
            postgres.start()
            with connected_to(postgres) as connection, pytest.raises(OperationalError, match="set fsync=on"):
                connection.ensure_connection()
            postgres.stop(checkpoint=False)
            postgres.settings["neon.safekeepers"] = "safekeeper1:5454,safekeeper2:5454,safekeeper3:5454"
            postgres.start()
            with connected_to(postgres) as connection:
                connection.set_autocommit(False)
                connection.cursor().execute("SELECT")
                connection.commit()
        finally:
            postgres.stop(checkpoint=False)


def is_served(request):
    with suppress(OperationalError):
        return request() != [readiness.NOT_READY]


@pytest.mark.parametrize("options", [{}, {"target_session_attrs": "read-write"}], ids=["plain", "read-write"])
@pytest.mark.parametrize(
    "ask", [WRITERS["a service function"], lambda: readiness.probe_for([None])], ids=["write", "probe"]
)
def test_a_read_only_database_gets_no_login_for_each_request(databases, monkeypatch, options, ask):
    logins = []

    def connect(**params):
        logins.append(params)
        return psycopg.Connection.connect.__func__(WatchedConnection, **params)

    monkeypatch.setattr(WatchedConnection, "connect", connect)
    monkeypatch.setattr(base, "_finders", {})
    given = connections[ORDERS].settings_dict
    monkeypatch.setitem(given, "OPTIONS", given["OPTIONS"] | options)
    with databases.servers.postgres.connect() as db:
        db.execute(f"ALTER DATABASE {given['NAME']} SET default_transaction_read_only = on")
        try:
            connections[ORDERS].close()
            began = time.monotonic()
            assert not any(is_served(ask) for _ in range(100))
            assert 1 <= len(logins) <= 2 + (time.monotonic() - began) / READ_ONLY_SECONDS
        finally:
            db.execute(f"ALTER DATABASE {given['NAME']} RESET default_transaction_read_only")
    wait_until(lambda: is_served(ask))


def test_a_write_on_an_older_connection_that_is_read_only_runs_again_on_a_new_one(databases):
    query(ORDERS, "SET default_transaction_read_only = on")
    time.sleep(READ_ONLY_SECONDS)
    transactional(ORDERS)(add_group)()
    assert Group.objects.exists()
