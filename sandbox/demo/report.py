"""What the demo says about its sale. Every figure comes from the API or the audit."""

from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from rich.console import Console
from rich.table import Table

from sandbox.demo.sale import Plan
from sandbox.load.crowd import SOLD_OUT
from sandbox.load.sale import Sale, paid_per_second


def show(sale: Sale[Plan], audit: dict[str, Any], console: Console) -> None:
    crowd, item = sale.crowd, sale.item
    statuses = Counter(audit["totals"]["orders"])
    reasons = sale.declines
    why = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
    ending = "a decline or an abandoned checkout" if sale.plan.cards else "their decline"
    waits = f"median wait {crowd.latency(50) * 1000:,.0f} ms, p99 {crowd.latency(99) * 1000:,.0f} ms"
    # Later orders had to wait for released units, so they would measure the close delay.
    first = sorted(sale.orders, key=lambda order: order["orderSn"])[: sale.plan.units]

    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(no_wrap=True)
    table.add_column(justify="right", style="bold", no_wrap=True)
    table.add_column(style="dim")
    for label, figure, note in [
        ("Buyers", len(crowd.outcomes), ""),
        ("Sold out", crowd.told[SOLD_OUT], "buyers found no unit free, and joined the waiting list"),
        ("Served later", sale.served, "from the waiting list, as units came back"),
        ("Accepted", statuses.total(), "orders"),
        ("Carts", sum(order["goodsId"] is None for order in sale.orders), "of them, with socks and shipping"),
        ("Paid", statuses["paid"], "on a pay page or a saved card, at the stand-in provider" * sale.plan.cards),
        ("Declined", reasons.total(), why),
        ("Closed", statuses["closed"], f"{sale.plan.close_delay} s after {ending}, releasing their units"),
        ("Units sold", item["sold"], f"of {sale.plan.units:,}, with {item['stock']:,} left in stock"),
        ("Orders a second", paid_per_second(first), "accepted and paid, until the item first sold out"),
        ("Answers a second", sale.answers_per_second, waits),
    ]:
        table.add_row(label, f"{figure:,.0f}", note)
    console.print()
    console.print(table)
    console.print()
    if audit["balanced"]:
        console.print("Audit: balanced. Stock, orders, money and messages agree.", style="bold green")
    for finding in audit["findings"]:
        console.print(f"Audit: {finding['check']}: {finding['detail']}", style="bold red")


def fault(sale: Sale[Plan], audit: dict[str, Any], held: Mapping[str, int] | None = None) -> str | None:
    """Why the sale went wrong, if it did. `held` is the provider's money, in cents by order."""
    told = sale.crowd.told
    stored = sum(audit["totals"]["orders"].values())
    if not audit["balanced"]:
        return "The audit found a discrepancy."
    if missed := sale.plan.buyers - sale.answered:
        return f"{missed:,} buyers got neither an order nor 'sold out': {dict(told)}"
    if sale.crowd.entered != told[SOLD_OUT]:
        return f"Only {sale.crowd.entered:,} of {told[SOLD_OUT]:,} buyers could join the waiting list."
    if stored != len(sale.orders):
        return f"Buyers were told of {len(sale.orders):,} orders, but the database holds {stored:,}."
    if unfinished := sum(order["status"] not in ("paid", "closed") for order in sale.orders):
        return f"{unfinished:,} orders did not finish in time."
    paid = {order["orderSn"]: int(Decimal(order["amount"]) * 100) for order in sale.orders if order["status"] == "paid"}
    if held is not None and held != paid:
        return "The provider does not hold exactly the money of the paid orders."
    return None
