"""Commits on a server whose own settings would lose them."""

from contextlib import contextmanager

import pytest
from django.contrib.auth.models import Group
from django.db import OperationalError, connections, transaction

from common.databases import ORDERS, query, transactional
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


def test_a_server_with_fsync_off_is_refused(databases):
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
        finally:
            postgres.stop(checkpoint=False)
