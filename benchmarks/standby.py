"""A synchronous standby for the benchmarks' PostgreSQL, on the same machine."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from benchmarks.sales import Sale, wait_until
from sandbox.embedded.ports import free_port
from sandbox.embedded.postgres import Postgres

IS_WAITED_FOR = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND flush_lsn = pg_current_wal_flush_lsn()"


@contextmanager
def synchronous_standby(sale: Sale) -> Iterator[None]:
    primary, home = sale.servers.postgres, sale.servers.home
    standby = Postgres(
        primary.programs,
        home.path / "standby",
        port=free_port(),
        password=urlsplit(primary.superuser_url).password or "",
        log=home.logs / "standby.log",
        settings={"primary_conninfo": primary.superuser_url},
    )
    with primary.connect() as database:
        try:
            standby.copy_as_standby(primary)
            standby.start()
            database.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
            database.execute("SELECT pg_reload_conf()")
            database.execute("CHECKPOINT")  # Commits start to wait only when the checkpointer has read the setting.
            wait_until(lambda: database.execute(IS_WAITED_FOR).rowcount, "the standby to catch up")
            yield
        finally:
            database.execute("ALTER SYSTEM RESET synchronous_standby_names")
            database.execute("SELECT pg_reload_conf()")
            standby.stop(checkpoint=False)
            shutil.rmtree(standby.folder)
