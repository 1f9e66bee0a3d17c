"""Django inside the test process, on a namespace of the session's servers."""

import contextlib
import io
import os
from importlib import import_module

import django
from django.core.management import call_command
from django.db import connections
from psycopg import sql

from sandbox.embedded.servers import SERVICES
from tests.harness.namespace import Namespace
from tests.harness.system import TEMPLATE

NAME = "in_process"

# All but the tables that `seckill setup` fills.
TABLES_TO_EMPTY = """
    SELECT tablename FROM pg_tables
    WHERE schemaname = 'public'
      AND tablename !~ '^(django_(migrations|content_type|celery_beat_)|auth_permission$)'
"""


def configure_django(servers):
    """Load the settings before the servers run, so that tests which need none never wait for them."""
    servers.prepare()
    # Tests open thousands of sessions and drop dozens of databases, and the costs of both grow with these.
    servers.postgres.settings |= {"scram_iterations": "1", "shared_buffers": "128MB", "wal_buffers": "8MB"}
    for name in [name for name in os.environ if name.startswith("SECKILL_")]:
        del os.environ[name]
    os.environ.update(servers.environment(NAME), DJANGO_SETTINGS_MODULE="seckill_project.settings")
    with contextlib.chdir(servers.home.path):  # Away from a developer's own `.env`.
        django.setup()
    # Tests call `flush`. If a thread flushed too, theirs could return before the totals are written.
    import_module("common.postgres.tallies").FLUSH_SECONDS = 86_400


def set_up(servers):
    """Migrate the test process's namespace, and keep a copy for systems to start from."""
    namespace = Namespace(servers, NAME, servers.namespace(NAME))
    call_command("setup", stdout=io.StringIO())
    connections.close_all()
    servers.namespace(TEMPLATE, template=NAME)
    namespace.keeps_connections = True
    return namespace


def empty_tables(namespace):
    for service in SERVICES:
        import_module(f"{service}.models").tallies.flush()  # Or the next test would get this one's counts.
        with namespace.borrowed(service, superuser=True) as db:
            # DELETE is far quicker than TRUNCATE on small tables. As a replica, no key or trigger objects.
            db.execute("SET session_replication_role = replica; SET lock_timeout = '30s'")
            tables = [sql.Identifier(table) for (table,) in db.execute(TABLES_TO_EMPTY)]
            db.execute(sql.SQL("; ").join(sql.SQL("DELETE FROM {}").format(table) for table in tables))
