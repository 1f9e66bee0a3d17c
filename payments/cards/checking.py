"""Making each kind of call to the provider once, so that a wrong key or parameter shows before a sale.

It opens pages that nobody is given, and closes them again. Only a provider's test card is ever charged.
"""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from django.conf import settings

from common import card_tokens
from common.currency import STRIPE_MINIMUMS
from payments.cards import calls
from payments.providers import base
from payments.providers.base import Provider, RefundState, SessionState, implements

OK, BROKEN, SKIPPED = "ok", "broken", "skipped"
UNKNOWN = "unknown"  # The provider was too busy to say, or gave no answer.

PATIENCE_SECONDS = 8.0  # With a call that is throttled.
LARGER_AMOUNTS = 5  # Each ten times the last. A minimum applies in the settlement currency, which we do not know.
RECENTLY = timedelta(minutes=1)
DEPLOYMENT = "check"  # So `reconcile` passes over the test card's payment.


class Checked(NamedTuple):
    name: str
    verdict: str
    why: str | None = None

    def __str__(self) -> str:
        return f"Its `{self.name}` call failed: {self.why}"


def check(provider: Provider) -> Iterator[Checked]:
    """The calls that every shop needs. They move no money."""
    return _Check(provider).essentials()


def check_all(provider: Provider) -> Iterator[Checked]:
    """Also those for saved cards and payouts, and with test keys a charge and its refunds."""
    checks = _Check(provider)
    yield from checks.essentials()
    yield from checks.saved_cards()
    yield checks.listing("payouts", lambda since: next(iter(provider.payouts(since, None)), None), optional=True)
    yield from checks.money()


def first_fault(provider: Provider) -> Checked | None:
    """A broken call, or else one that got no answer."""
    checked = list(check(provider))
    return next((each for verdict in (BROKEN, UNKNOWN) for each in checked if each.verdict == verdict), None)


class _Check:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._purchase = _purchase(STRIPE_MINIMUMS.get(settings.CURRENCY or "", Decimal(1000)) * 10 // 1)
        self._pages: list[base.Session] = []
        self._charge_ref = self._payment_ref = ""

    def essentials(self) -> Iterator[Checked]:
        provider = self._provider
        yield _try("open", self._open)
        for name, call in {"open again": self._open_again, "look up": self._look_up, "close": self._close}.items():
            yield _try(name, call) if self._pages else Checked(name, SKIPPED, "No page was opened.")
        yield self.listing("changes", lambda since: list(provider.changes(since)))
        yield self.listing("payments", lambda since: next(iter(provider.payments(since, None)), None))
        further = provider.further_checks()
        for name, probe in further.items():
            yield _try(name, probe)
        if "refund" not in further:
            yield Checked("refund", SKIPPED, "It needs a payment.")

    def listing(self, method: str, read: Callable[[datetime], object], *, optional: bool = False) -> Checked:
        if not implements(self._provider, method):
            return Checked(f"list {method}", SKIPPED, "It has no such list.")
        return _try(f"list {method}", lambda: read(datetime.now(UTC) - RECENTLY), optional=optional)

    def saved_cards(self) -> Iterator[Checked]:
        if card_tokens.methods_lacking(type(self._provider)):
            yield Checked("save card", SKIPPED, "It saves no cards.")
            return
        yield _try("save card", self._save_card, optional=True)
        if self._pages:
            yield _try("close that page", self._close)
        for name, probe in self._provider.further_card_checks().items():
            yield _try(name, probe, optional=True)

    def money(self) -> Iterator[Checked]:
        if not (self._provider.uses_test_keys() and (card_ref := self._provider.test_card())):
            yield Checked("charge a test card", SKIPPED, "It needs test keys, and a provider with a test card.")
            return
        steps: dict[str, Callable[[], object]] = {
            "charge a test card": lambda: self._charge(card_ref),
            "refund a part": self._refund_part,
            "refund the rest": self._refund_rest,
            "read it all back": self._read_back,
        }
        verdict = OK
        for name, step in steps.items():
            if verdict != OK:
                yield Checked(name, SKIPPED, "It needs the step before.")
                continue
            yield (checked := _try(name, step, optional=not self._payment_ref))
            verdict = checked.verdict

    def _open(self, larger_amounts: int = LARGER_AMOUNTS) -> base.Session:
        try:
            return self._open_again()
        except base.Refused as refusal:
            if str(refusal) != base.AMOUNT_TOO_SMALL or not larger_amounts:
                raise
        self._purchase = _purchase(self._purchase.shipping * 10)
        return self._open(larger_amounts - 1)

    def _open_again(self) -> base.Session:
        self._pages.append(page := self._provider.open(self._purchase, self._purchase.order_sn))
        calls.check_url(page.url)
        _expect(page.ref == self._pages[0].ref, "The same key gave a second session.")
        return page if len(self._pages) == 1 else replace(page, warning=None)

    def _look_up(self) -> None:
        _expect(self._provider.look_up(self._pages[0].ref).state == SessionState.OPEN, "A new session is not open.")

    def _close(self) -> None:
        for ref in {page.ref for page in self._pages}:
            state = self._provider.close(ref).state
            _expect(state in (SessionState.OPEN, SessionState.CLOSED), f"A page that nobody saw counts as {state}.")
        self._pages = []

    def _save_card(self) -> None:
        purchase, card_id = self._purchase, f"{self._purchase.order_sn}-card"
        setup = base.CardSetup(
            card_id, purchase.currency, purchase.return_url, purchase.name, purchase.requested_at, deployment=DEPLOYMENT
        )
        self._pages.append(page := self._provider.save_card(setup, card_id))
        calls.check_url(page.url)

    def _charge(self, card_ref: str) -> None:
        self._charge_ref = self._provider.prepare_charge(self._purchase, card_ref, f"{self._purchase.order_sn}-charge")
        payment = self._provider.charge(self._charge_ref)
        _expect(payment.state == SessionState.PAID, f"The charge is {payment.declined or payment.state}.")
        self._payment_ref = payment.ref or ""

    def _refund_part(self) -> None:
        purchase, key = self._purchase, f"{self._purchase.order_sn}-part"
        self._provider.refund_part(self._payment_ref, purchase.shipping, purchase.currency, key, key)

    def _refund_rest(self) -> None:
        purchase = self._purchase
        self._provider.refund(self._payment_ref, purchase.amount - purchase.shipping, f"{purchase.order_sn}-rest")

    def _read_back(self) -> None:
        purchase, payment = self._purchase, self._provider.look_up(self._charge_ref)
        _expect(
            (payment.amount, payment.currency) == (purchase.amount, purchase.currency),
            f"{purchase.amount} {purchase.currency} reads back as {payment.amount} {payment.currency}.",
        )
        made = [refund for refund in payment.refunds if refund.state != RefundState.FAILED]
        part = [refund.amount for refund in made if refund.request_id == f"{purchase.order_sn}-part"]
        _expect(part == [purchase.shipping], "The partial refund is not listed once, with its amount and its id.")
        _expect(sum(refund.amount for refund in made) == purchase.amount, "The refunds do not add up to the charge.")
        if implements(self._provider, "payments"):
            listed = self._provider.payments(datetime.now(UTC) - 10 * RECENTLY, None)
            _expect(any(each.ref == payment.ref for each in listed), "The list of payments lacks the charge.")


def _purchase(price: Decimal) -> base.Purchase:
    """With every parameter that a sale can send."""
    order_sn, name = f"check-{uuid.uuid4()}", "Seckill's check"
    return base.Purchase(
        order_sn,
        1,
        3 * price,
        settings.CURRENCY or "",
        name,
        1,
        calls.return_url(order_sn),
        line_items=[base.LineItem(name, 2, price), base.LineItem("A free item", 1, Decimal(0))],
        shipping=price,
        ship_to_countries=list(settings.SHIP_TO_COUNTRIES or ()),
        requested_at=datetime.now(UTC),
        deployment=DEPLOYMENT,
    )


def _try(name: str, call: Callable[[], object], *, optional: bool = False) -> Checked:
    """A key may lack the permission for an `optional` call, since a shop can do without it."""
    try:
        answer = base.patiently(call, PATIENCE_SECONDS)
    except Exception as error:
        return Checked(name, _verdict(error, optional), base.describe(error))
    return Checked(name, OK, answer.warning if isinstance(answer, base.Session) else None)


def _verdict(error: Exception, optional: bool) -> str:
    if isinstance(error, base.NotPermitted):
        return SKIPPED if optional else BROKEN
    return UNKNOWN if isinstance(error, base.Unavailable) and not isinstance(error, base.Misconfigured) else BROKEN


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise base.ProviderError(otherwise)
