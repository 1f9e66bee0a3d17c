"""The provider's webhooks. None of them pays for anything: each only has the runner look a payment up."""

from collections.abc import Callable, Sequence

from django.core.exceptions import ImproperlyConfigured

from common.databases import PAYMENTS, URL_SETTINGS, as_json, is_configured, query, transactional
from common.refusals import Code, Refusal
from common.web.exchange import Malformed
from payments.models import tallies
from payments.providers import provider, takes_cards
from payments.providers.base import BadNotification, Hint, UnreadableNotification

MAX_BODY_BYTES = 256 * 1024
VERIFIED, REFUSED, UNREADABLE = "notifications.verified", "notifications.refused", "notifications.unreadable"

KEEP_IF_NEW = """
    INSERT INTO notification (id, ref) SELECT * FROM jsonb_to_recordset(%(hints)s) AS hint (id text, ref text)
    ORDER BY id ON CONFLICT DO NOTHING
"""


def prepare() -> None:
    """Load the provider as a web process starts. Raises ImproperlyConfigured."""
    if takes_cards():
        provider().check_web_settings()
        if not is_configured(PAYMENTS):
            raise ImproperlyConfigured(f"The provider's webhooks need {URL_SETTINGS[PAYMENTS]} to be set.")


def verify(body: bytes, header: Callable[[str], str | None]) -> Sequence[Hint]:
    """Waits for no server."""
    if not takes_cards():
        raise Refusal(Code.NOT_FOUND, "This deployment takes no card payments.")
    try:
        hints = provider().verify(body, header)
    except BadNotification as error:
        tallies.add(UNREADABLE if isinstance(error, UnreadableNotification) else REFUSED, 1)
        raise Malformed(str(error)) from None
    tallies.add(VERIFIED, 1)
    return hints


@transactional(PAYMENTS)
def keep(hints: Sequence[Hint]) -> None:
    query(PAYMENTS, KEEP_IF_NEW, hints=as_json(hints))
