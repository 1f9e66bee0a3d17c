"""Remembering how many standbys a database has had, since PostgreSQL knows only those that are connected now.

The number is a tally in the database itself, so a standby that is promoted knows it too.
"""

from common.databases import StandbyWait, query, transactional
from operations.monitoring.facts import ServiceFacts

TALLY = "standbys"

REMEMBER = f"""
    INSERT INTO tally (name, count, calls, seconds, last_at) VALUES ('{TALLY}', %(count)s, 0, 0, now())
    ON CONFLICT (name) DO UPDATE SET count = greatest(tally.count, excluded.count), last_at = now()
"""


def expected(alias: str, service: ServiceFacts) -> int:
    """The most standbys that have been seen at once, this look included."""
    connected, remembered = service.replication.standbys, service.of(TALLY).count
    if connected > remembered and not service.unwritable:
        transactional(alias, wait=StandbyWait.NEVER)(query)(alias, REMEMBER, count=connected)
    return max(connected, remembered)


def forget(alias: str) -> None:
    """The next look expects those that are connected then."""
    transactional(alias, wait=StandbyWait.NEVER)(query)(alias, f"DELETE FROM tally WHERE name = '{TALLY}'")
