"""What a drill prints."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from operations.audit.report import Finding
from sandbox.drill.sale import Round, Sale
from sandbox.stripe_stand_in import StandIn

EXAMPLES = 3  # Of each kind of finding.
HEADING = f"{'':>4}{'At':>9}  {'Faults':<58}{'Orders under way':>16}{'Recovery':>10}"
PASSED = (
    "\nThe drill passed: no unit oversold, no order lost or stuck, no cent wrong, and the audit balances."
    "\nThe events give a true copy of every order, and the exports agree with the ledger."
)


def title(seed: int, orders: int, faults: int, cards: bool, hard: bool) -> str:
    kind = "Hard drill" if hard else "Drill"
    return f"{kind} with seed {seed}: {orders:,} {'card ' * cards}orders and {faults} faults, on throwaway servers\n"


def round_lines(number: int, round: Round) -> str:
    first, *others = round.faults
    figures = f"{round.orders_under_way:>16,}{round.recovery_seconds:>8.1f} s"
    return "\n".join([f"{number:>4}{round.began:>7.1f} s  {first:<58}{figures}", *(f"{'+':>13}  {o}" for o in others)])


def sale_lines(sale: Sale, stand_in: StandIn | None) -> Iterator[str]:
    accepted = [visit for visit in sale.buyers.visits if visit.order_sn]
    carts = sum(len(visit.buyer.wants) > 1 for visit in accepted)
    sold_out = sum(visit.over and not (visit.order_sn or visit.complaint) for visit in sale.buyers.visits)
    yield f"buyers: {len(accepted)} accepted, {carts} of them carts, {sold_out} told sold out"
    faults = [fault for round in sale.rounds for fault in round.faults]
    failovers = sum("failover" in fault for fault in faults)
    yield f"faults: {len(faults)} in {time.monotonic() - sale.began:.0f} s, {failovers} of them failovers"
    if stand_in:
        held = stand_in.account.held()
        webhooks = ", ".join(f"{count} {fate}" for fate, count in stand_in.webhooks.counts.items())
        yield f"provider: holds {Decimal(sum(held.values())).scaleb(-2)} for {len(held)} orders; webhooks: {webhooks}"
        charges = Counter(
            e["status"] for e in stand_in.account.objects["payment_intent"].values() if "_off_session" in e
        )
        saved = len(stand_in.account.chargeable_cards())
        yield f"saved cards: {saved}, with {charges['succeeded']} charges made and {charges['canceled']} called off"


def audit_lines(audit: dict[str, Any]) -> Iterator[str]:
    for group, totals in audit["totals"].items():
        yield f"{group + ':':<8}" + ", ".join(f"{value} {name}" for name, value in totals.items())


def verdict(sale: Sale, findings: Sequence[Finding]) -> Iterator[str]:
    for check, count in Counter(finding.check for finding in findings).items():
        yield f"\n{check}: {count}"
        yield from [f"  {finding.detail}" for finding in findings if finding.check == check][:EXAMPLES]
    yield from _story(sale, {finding.subject for finding in findings}) if findings else [PASSED]


def _story(sale: Sale, subjects: set[str]) -> Iterator[str]:
    """Of the first buyer whom a finding concerns. Its times are those of the faults above."""
    for visit in sale.buyers.visits:
        if subjects & {visit.order_sn, visit.buyer.user_id}:
            buyer = visit.buyer
            habit = buyer.habit.name.lower().replace("_", " ")
            yield f"\nThe first wrong order is {visit.order_sn}, of {buyer.user_id}, who {habit}:"
            yield from (f"{moment - sale.began:>11.1f} s  {text}" for moment, text in visit.story)
            yield f"  The API last showed: {sale.orders.get(visit.order_sn or '', 'no such order')}"
            return
