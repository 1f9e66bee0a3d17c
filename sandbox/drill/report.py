"""What a drill prints."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from operations.audit.report import Finding
from sandbox.drill.sale import InjectedFault, Sale
from sandbox.stripe_stand_in import StandIn

EXAMPLES = 3  # Of each kind of finding.
HEADING = f"{'':>4}  {'Fault':<48}{'Orders under way':>16}{'Recovery':>10}"


def fault_line(number: int, fault: InjectedFault) -> str:
    return f"{number:>4}  {fault.what:<48}{fault.orders_under_way:>16,}{fault.recovery_seconds:>8.1f} s"


def provider_line(stand_in: StandIn) -> str:
    held = stand_in.account.held()
    webhooks = ", ".join(f"{count} {fate}" for fate, count in stand_in.webhooks.counts.items())
    return f"provider: holds {Decimal(sum(held.values())).scaleb(-2)} for {len(held)} orders; webhooks: {webhooks}"


def summary(sale: Sale, audit: dict[str, Any], findings: Sequence[Finding], seconds: float) -> Iterator[str]:
    visits = sale.buyers.visits
    accepted = sum(visit.order_sn is not None for visit in visits)
    sold_out = sum(visit.order_sn is None and not visit.complaint for visit in visits)
    yield f"buyers: {accepted} accepted, {sold_out} told sold out"
    for group, totals in audit["totals"].items():
        yield f"{group + ':':<8}" + ", ".join(f"{value} {name}" for name, value in totals.items())
    yield f"faults: {len(sale.injected)} in {seconds:.0f} s"
    for check, count in Counter(finding.check for finding in findings).items():
        yield f"\n{check}: {count}"
        yield from [f"  {finding.detail}" for finding in findings if finding.check == check][:EXAMPLES]
    if not findings:
        yield "\nThe drill passed: no unit oversold, no order lost or stuck, no cent wrong, and the audit balances."
