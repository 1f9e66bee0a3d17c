"""A job that one process does at a time, with no lock held meanwhile and nothing kept in the session."""

import time
import uuid

from django.db import models

from common.databases import StandbyWait, query, transactional

# The server that wrote `until` may have had another clock than this one. So after a failover or a restart, a lease
# first runs once more in full, for the holder that it has.
TAKE_OR_RENEW = """
    INSERT INTO lease (job, holder, until, server_started_at)
    VALUES (%(job)s, %(holder)s, now() + %(seconds)s * interval '1 second', pg_postmaster_start_time())
    ON CONFLICT (job) DO UPDATE SET until = excluded.until, server_started_at = excluded.server_started_at,
        holder = CASE lease.server_started_at WHEN excluded.server_started_at THEN excluded.holder ELSE lease.holder END
    WHERE lease.holder = excluded.holder OR lease.until <= now()
        OR lease.server_started_at <> excluded.server_started_at
    RETURNING holder = %(holder)s
"""

RELEASE_IF_STILL_MINE = "DELETE FROM lease WHERE job = %(job)s AND holder = %(holder)s"


class AbstractLease(models.Model):
    job = models.CharField(primary_key=True, max_length=50)
    holder = models.UUIDField()
    until = models.DateTimeField()
    server_started_at = models.DateTimeField(help_text="Identifies the server whose clock set `until`.")

    class Meta:
        abstract = True
        db_table = "lease"


class Lease:
    """`with Lease(...) as mine` takes it if it is free, and releases it. A holder that dies keeps it for `seconds`."""

    def __init__(self, alias: str, job: str, seconds: float, wait: StandbyWait = StandbyWait.ALWAYS) -> None:
        self._alias = alias
        self._row = {"job": job, "holder": uuid.uuid4(), "seconds": seconds}
        self._seconds = seconds
        self._query = transactional(alias, wait=wait)(query)
        self._held_until = 0.0

    def take(self) -> bool:
        """Take it or renew it. Returns whether this process holds it now."""
        asked_at = time.monotonic()
        mine = self._query(self._alias, TAKE_OR_RENEW, **self._row) == [(True,)]
        self._held_until = asked_at + self._seconds if mine else 0.0
        return self.is_held

    @property
    def is_held(self) -> bool:
        """Needs no query. A process that was frozen learns from this that another may have taken over."""
        return time.monotonic() < self._held_until

    def release(self) -> None:
        if self._held_until:
            self._held_until = 0.0
            self._query(self._alias, RELEASE_IF_STILL_MINE, **self._row)

    def __enter__(self) -> bool:
        return self.take()

    def __exit__(self, *exception: object) -> None:
        self.release()
