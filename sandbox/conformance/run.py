"""Runs duties one after another, and gives the user's money back after each."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from sandbox.conformance import checkout_duties, refund_duties
from sandbox.conformance.duties import BASIC_DUTIES, DUTIES, HostedCheckout, Skipped, expect_money_restored
from sandbox.conformance.orders_side import Broken, OrdersSide

Duty = Callable[[OrdersSide], None]

NAMES = list(dict.fromkeys(duty.__name__ for duty in [*DUTIES, *checkout_duties.DUTIES, *refund_duties.DUTIES]))
_BASIC = [*BASIC_DUTIES, *checkout_duties.BASIC_DUTIES]


class Verdict(NamedTuple):
    duty: str
    outcome: Literal["ok", "broken", "skipped"]
    detail: str = ""


def check_service(side: OrdersSide, names: Collection[str] | None) -> Iterator[Verdict]:
    """The first answer shows which duties the service has. Of those, the basic and the named ones are checked.

    With no names, those of partial refunds are checked only if the service consumes their queue.
    """
    if names is None:
        left_out = refund_duties.ONLY_IF_NAMED if side.takes_partial_refunds() else refund_duties.DUTIES
        names = set(NAMES) - {duty.__name__ for duty in left_out}

    def chosen(duties: Sequence[Duty]) -> list[Duty]:
        *others, bad_record = duties  # That one stays last, as it may bring a fragile service down.
        return [
            duty for duty in (*others, *refund_duties.DUTIES, bad_record) if duty in _BASIC or duty.__name__ in names
        ]

    try:
        yield from check_duties(side, chosen(DUTIES))
    except HostedCheckout:
        side.balance = None
        yield from check_duties(side, chosen(checkout_duties.DUTIES))


def check_duties(side: OrdersSide, duties: Sequence[Duty]) -> Iterator[Verdict]:
    blocker = None
    for duty in duties:
        if blocker:
            yield Verdict(duty.__name__, "skipped", f"needs {blocker}")
            continue
        verdict = _check(side, duty)
        if verdict.outcome == "broken" and duty in _BASIC:
            blocker = verdict.duty
        yield verdict
    if side.malformed:
        yield Verdict("results_well_formed", "broken", side.malformed[0])
    elif not blocker:
        yield Verdict("results_well_formed", "ok")


def _check(side: OrdersSide, duty: Duty) -> Verdict:
    try:
        duty(side)
        _tidy(side)
    except (Skipped, Broken) as reason:
        with suppress(Broken):
            _tidy(side)
        return Verdict(duty.__name__, "skipped" if isinstance(reason, Skipped) else "broken", str(reason))
    return Verdict(duty.__name__, "ok")


def _tidy(side: OrdersSide) -> None:
    side.reverse_open_orders()
    expect_money_restored(side)
