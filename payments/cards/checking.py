"""Making each kind of call to the provider once, so that a wrong key or parameter shows before a sale.

It opens one page, which nobody is given, and closes it again. No money moves.
"""

import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from django.conf import settings

from common.currency import STRIPE_MINIMUMS
from payments.cards import calls
from payments.providers.base import LineItem, Provider, ProviderError, Purchase, Session, SessionState, implements

OK, BROKEN, SKIPPED = "ok", "broken", "skipped"


class Checked(NamedTuple):
    name: str
    verdict: str
    why: str | None = None


def check(provider: Provider) -> Iterator[Checked]:
    purchase, sessions = _purchase(), list[Session]()
    recently = datetime.now(UTC) - timedelta(minutes=1)

    def open_page() -> None:
        sessions.append(provider.open(purchase, purchase.order_sn))
        calls.check_url(sessions[-1].url)
        _expect(sessions[-1].ref == sessions[0].ref, "The same key gave a second session.")

    def look_up() -> None:
        _expect(provider.look_up(sessions[0].ref).state == SessionState.OPEN, "A new session is not open.")

    def close() -> None:
        for ref in {session.ref for session in sessions}:
            _expect(provider.close(ref).state != SessionState.PAID, "A session that nobody paid counts as paid.")

    yield _try("open", open_page)
    for name, call in {"open again": open_page, "look up": look_up, "close": close}.items():
        yield _try(name, call) if sessions else Checked(name, SKIPPED, "No page was opened.")
    lists: dict[str, Callable[[], object]] = {
        "changes": lambda: list(provider.changes(recently)),
        "payments": lambda: next(iter(provider.payments(recently, None)), None),
    }
    for method, read in lists.items():
        name = f"list {method}"
        yield _try(name, read) if implements(provider, method) else Checked(name, SKIPPED, "It has no such list.")
    further = provider.further_checks()
    for name, probe in further.items():
        yield _try(name, probe)
    if "refund" not in further:
        yield Checked("refund", SKIPPED, "It needs a payment.")


def first_fault(provider: Provider) -> str | None:
    broken = [each for each in check(provider) if each.verdict == BROKEN]
    return f"Its `{broken[0].name}` call failed: {broken[0].why}" if broken else None


def _purchase() -> Purchase:
    """With every parameter that a sale can send."""
    currency = settings.CURRENCY or ""
    order_sn, price = f"check-{uuid.uuid4()}", STRIPE_MINIMUMS.get(currency, Decimal(1000)) * 10 // 1
    return Purchase(
        order_sn,
        1,
        2 * price,
        currency,
        "Seckill's check",
        1,
        calls.return_url(order_sn),
        line_items=[LineItem("Seckill's check", 1, price)],
        shipping=price,
        ship_to_countries=list(settings.SHIP_TO_COUNTRIES or ()),
        requested_at=datetime.now(UTC),
        deployment="check",
    )


def _try(name: str, call: Callable[[], object]) -> Checked:
    try:
        call()
    except Exception as error:
        return Checked(name, BROKEN, calls.describe(error))
    return Checked(name, OK)


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ProviderError(otherwise)
