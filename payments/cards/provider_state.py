"""The one row that says how calls to the provider are going."""

from datetime import datetime
from typing import NamedTuple

from common.databases import PAYMENTS, query, transactional
from payments.models import ProviderState

LEASE_JOB = "provider"

NOTE_TROUBLE = """
    INSERT INTO provider_state (id, trouble, test_keys) VALUES (1, %(trouble)s, %(test_keys)s)
    ON CONFLICT (id) DO UPDATE SET trouble = excluded.trouble, test_keys = excluded.test_keys
    RETURNING deployment::text, listed_until, now(),
        EXISTS (SELECT FROM checkout WHERE url IS NOT NULL) OR EXISTS (SELECT FROM card WHERE url IS NOT NULL)
"""

NOTE_LISTED = """
    UPDATE provider_state SET listed_until = greatest(listed_until, %(until)s);
    DELETE FROM notification WHERE id = ANY (ARRAY(
        SELECT id FROM notification WHERE taken AND created_at < now() - interval '1 day' LIMIT 20000
    ))
"""


class Standing(NamedTuple):
    deployment: str
    listed_until: datetime
    now: datetime
    has_open_pages: bool


@transactional(PAYMENTS)
def note_trouble(trouble: str | None, test_keys: bool) -> Standing:
    return Standing(*query(PAYMENTS, NOTE_TROUBLE, trouble=trouble, test_keys=test_keys)[0])


@transactional(PAYMENTS)
def note_checked(broken: str | None) -> None:
    ProviderState.objects.update(broken=broken)


@transactional(PAYMENTS)
def note_listed(until: datetime) -> None:
    query(PAYMENTS, NOTE_LISTED, until=until)


@transactional(PAYMENTS)
def deployment() -> str:
    """A random id that lives as long as the payments database, and so also outlives a restore."""
    return str(ProviderState.objects.get_or_create(id=1)[0].deployment)
