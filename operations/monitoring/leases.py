"""One process at a time, with no lock held meanwhile and nothing kept in the session."""

from collections.abc import Iterator
from contextlib import contextmanager

from common.databases import ORDERS, query, reconnecting

TAKE_IF_FREE = """
    INSERT INTO monitoring_turn AS turn (job, free_at) VALUES (%(job)s, now() + %(seconds)s * interval '1 second')
    ON CONFLICT (job) DO UPDATE SET free_at = excluded.free_at WHERE turn.free_at <= now()
    RETURNING free_at
"""

FREE_IF_STILL_MINE = "UPDATE monitoring_turn SET free_at = now() WHERE job = %(job)s AND free_at = %(free_at)s"


@contextmanager
def lease(job: str, seconds: float) -> Iterator[bool]:
    """Yields whether it is this process's turn. A process that dies keeps it for `seconds`."""
    taken = reconnecting(ORDERS)(query)(ORDERS, TAKE_IF_FREE, job=job, seconds=seconds)
    try:
        yield bool(taken)
    finally:
        if taken:
            reconnecting(ORDERS)(query)(ORDERS, FREE_IF_STILL_MINE, job=job, free_at=taken[0][0])
