import psycopg
import pytest

from tests.harness import Namespace


def test_commits_are_durable(servers):
    with servers.postgres.connect() as db:
        for setting in ("fsync", "synchronous_commit", "full_page_writes"):
            assert db.execute("SELECT current_setting(%s)", [setting]).fetchone() == ("on",)


def test_a_service_cannot_enter_the_other_one_s_database(servers):
    with pytest.raises(psycopg.OperationalError, match="permission denied"):
        psycopg.connect(servers.env["SECKILL_ORDERS_DATABASE_URL"], dbname="seckill_payments")


def test_a_killed_postgres_comes_back_with_its_data(servers):
    space = Namespace(servers, "killed", servers.namespace("killed"))
    space.sql("orders", "CREATE TABLE kept AS SELECT 7 AS number")

    servers.postgres.kill()
    with pytest.raises(psycopg.OperationalError):
        space.connect("orders")
    servers.postgres.start()

    assert space.value("orders", "SELECT number FROM kept") == 7


def test_bytes_pass_through_a_queue_unchanged(servers):
    space = Namespace(servers, "bytes", servers.namespace("bytes"))
    with space.channel() as channel:
        channel.queue_declare("kept", durable=True, auto_delete=False)

    space.publish("kept", b"\xff\x00", b"", {"a": 1})

    assert space.depth("kept") == 3
    assert space.take("kept") == [b"\xff\x00", b"", b'{"a": 1}']
