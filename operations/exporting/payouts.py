"""The provider's payouts, each movement beside its order. They are read from the provider, and stored nowhere."""

import itertools
from collections.abc import Iterator
from typing import Any

from common.protocol.refunds import NO_MONEY
from operations.display import counted
from operations.exporting.columns import Column, Kind
from operations.exporting.formats import FORMATS
from operations.exporting.period import Period
from payments.models import Checkout
from payments.providers.base import Movement, Payout, Provider

NAME = "payouts"
PAGE_ROWS = 500
NOT_ITEMISED = "not_itemised"

COLUMNS = [
    Column("payoutId", "", Kind.TEXT),
    Column("arrivesAt", "", Kind.TIME),
    Column("type", "", Kind.TEXT),
    *(Column(heading, "", Kind.MONEY) for heading in ("gross", "fee", "net")),
    Column("currency", ""),
    Column("orderSn", ""),
    Column("providerRef", "", Kind.TEXT),
]


class Payouts:
    """Once its file has been read, `lines` says what became of each payout, and `unbalanced` which do not add up."""

    def __init__(self, provider: Provider) -> None:
        self.lines: list[str] = []
        self.unbalanced: list[str] = []
        self._provider = provider

    def file(self, extension: str, period: Period) -> Iterator[bytes]:
        payouts = self._provider.payouts(period.start, period.end)
        return FORMATS[extension].pieces(NAME, COLUMNS, itertools.chain.from_iterable(map(self._pages, payouts)))

    def _pages(self, payout: Payout) -> Iterator[list[list[Any]]]:
        named = f"{payout.ref} of {payout.amount + NO_MONEY} {payout.currency}"
        if payout.failed:
            self.lines.append(f"{named} failed, and has no rows. A later payout brings its money.")
            return
        whole = Movement(NOT_ITEMISED, payout.amount, NO_MONEY)
        movements, rows, net = iter([whole] if payout.not_itemised else payout.movements), 0, NO_MONEY
        while page := list(itertools.islice(movements, PAGE_ROWS)):
            rows, net = rows + len(page), net + sum(each.gross - each.fee for each in page)
            yield _rows(payout, page)
        if payout.not_itemised:
            self.lines.append(f"{named} is not itemised: {payout.not_itemised}.")
        elif net == payout.amount:
            self.lines.append(f"{named} in {counted(rows, 'row')}")
        else:
            self.lines.append(f"{named} has rows that add up to {net}.")
            self.unbalanced.append(payout.ref)


def _rows(payout: Payout, movements: list[Movement]) -> list[list[Any]]:
    ours = Checkout.objects.filter(payment_ref__in={each.payment_ref for each in movements if each.payment_ref})
    orders = {ref: str(order_sn) for ref, order_sn in ours.values_list("payment_ref", "order_sn")}
    return [
        [
            payout.ref,
            payout.arrives_at,
            each.type,
            *(amount + NO_MONEY for amount in (each.gross, each.fee, each.gross - each.fee)),
            payout.currency,
            orders.get(each.payment_ref),
            each.ref,
        ]
        for each in movements
    ]
