"""Drops as they were stored before they kept terms, taken through the migration."""

from datetime import UTC, datetime

from django.db import connection
from django.db.migrations.executor import MigrationExecutor

START = datetime(2040, 1, 1, 9, tzinfo=UTC)

STORED = """
    INSERT INTO drops (id, name) VALUES (1, 'Alike'), (2, 'Unlike'), (3, 'Empty');
    INSERT INTO goods (
        id, name, stock, frozen_stock, sold, drop_id, price, shipping, paused, listed, line, starts_at, secret_seed
    ) VALUES
        (1, 'a', 1, 0, 0, 1, 180, 5, true, false, 'raffle', %(start)s, 'seed'),
        (2, 'b', 1, 0, 0, 1, 180, 5, true, false, 'raffle', %(start)s, 'seed'),
        (3, 'c', 1, 0, 0, 2, 150, 5, true, true, NULL, %(start)s, NULL),
        (4, 'd', 1, 0, 0, 2, 180, NULL, false, true, NULL, %(start)s, NULL),
        (5, 'e', 1, 0, 0, NULL, 4, NULL, false, true, NULL, NULL, NULL)
"""


def test_a_drop_gets_the_terms_on_which_all_its_items_agree():
    with connection.cursor() as cursor:
        cursor.execute("CREATE SCHEMA stored; SET search_path = stored")
        try:
            MigrationExecutor(connection).migrate([("orders", "0013_fuller_message_pages")])
            cursor.execute(STORED, {"start": START})
            executor = MigrationExecutor(connection)
            executor.migrate(executor.loader.graph.leaf_nodes("orders"))
            cursor.execute("SELECT price, shipping, paused, listed, line, starts_at FROM drops ORDER BY id")
            drops = cursor.fetchall()
        finally:
            cursor.execute("RESET search_path; DROP SCHEMA stored CASCADE")
    assert drops == [
        (180, 5, True, False, "raffle", START),
        (None, None, False, True, None, START),
        (None, None, False, True, None, None),
    ]
