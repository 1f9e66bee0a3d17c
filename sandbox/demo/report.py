"""What the demo says about its sale. Every figure comes from the API or the audit."""

from collections import Counter
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.table import Table

from sandbox.demo.sale import Sale
from sandbox.load.crowd import ACCEPTED

SOLD_OUT = "sold_out"


def show(sale: Sale, audit: dict[str, Any], console: Console) -> None:
    crowd, item = sale.crowd, sale.item
    statuses = Counter(audit["totals"]["orders"])
    reasons = Counter(order["failureReason"] for order in sale.orders if order["failureReason"])
    why = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
    waits = f"median wait {crowd.latency(50) * 1000:,.0f} ms, p99 {crowd.latency(99) * 1000:,.0f} ms"

    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(no_wrap=True)
    table.add_column(justify="right", style="bold", no_wrap=True)
    table.add_column(style="dim")
    for label, figure, note in [
        ("Buyers", len(crowd.outcomes), ""),
        ("Sold out", crowd.told[SOLD_OUT], "buyers came when no unit was free"),
        ("Accepted", statuses.total(), "orders"),
        ("Paid", statuses["paid"], ""),
        ("Declined", reasons.total(), why),
        (
            "Closed",
            statuses["closed"],
            f"{sale.plan.close_delay} s after their decline, releasing their units",
        ),
        ("Units sold", item["sold"], f"of {sale.plan.units:,}, with {item['stock']:,} left in stock"),
        ("Orders a second", _paid_per_second(sale), "accepted and paid, until the item first sold out"),
        ("Answers a second", len(crowd.outcomes) / (crowd.finished - crowd.started), waits),
    ]:
        table.add_row(label, f"{figure:,.0f}", note)
    console.print()
    console.print(table)
    console.print()
    if audit["balanced"]:
        console.print("Audit: balanced. Stock, orders, money and messages agree.", style="bold green")
    for finding in audit["findings"]:
        console.print(f"Audit: {finding['check']}: {finding['detail']}", style="bold red")


def fault(sale: Sale, audit: dict[str, Any]) -> str | None:
    """Why the sale went wrong, if it did."""
    told = sale.crowd.told
    stored = sum(audit["totals"]["orders"].values())
    if not audit["balanced"]:
        return "The audit found a discrepancy."
    if missed := sale.plan.buyers - told[ACCEPTED] - told[SOLD_OUT]:
        return f"{missed:,} buyers got neither an order nor 'sold out': {dict(told)}"
    if stored != told[ACCEPTED]:
        return f"Buyers were told of {told[ACCEPTED]:,} orders, but the database holds {stored:,}."
    if unfinished := sum(order["status"] not in ("paid", "closed") for order in sale.orders):
        return f"{unfinished:,} orders did not finish in time."
    return None


def _paid_per_second(sale: Sale) -> float:
    # Later orders had to wait for released units, so they would measure the close delay.
    first = sorted(sale.orders, key=lambda order: _time(order["createdAt"]))[: sale.plan.units]
    paid = [_time(order["paidAt"]) for order in first if order["paidAt"]]
    return len(paid) / max(max(paid) - _time(first[0]["createdAt"]), 0.001) if paid else 0


def _time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
