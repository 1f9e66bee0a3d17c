"""The exports, against the API's orders, the units that buyers were promised, and the stand-in's own books."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

from operations.audit.report import Finding
from sandbox.drill.comparison import Orders
from sandbox.drill.plan import Plan
from sandbox.drill.visits import Document, Visit
from sandbox.running.roles import SECKILL
from sandbox.running.stack import Stack
from sandbox.stripe_stand_in import StandIn
from sandbox.stripe_stand_in.store import ApiError


def total_findings(stack: Stack, orders: Orders) -> Iterator[Finding]:
    net = sum(Decimal(order["netAmount"]) for order in orders.values())
    for table in ("orders", "payments"):
        export = stack.program("export", [*SECKILL, "export", table, "--output", "/dev/null"])
        export.run()
        if (total := Decimal(re.findall(r"net amount: (-?[\d.]+)", export.output().replace(",", ""))[-1])) != net:
            yield Finding("wrong_export", table, f"the export of {table} totals {total}, and the API's orders {net}")


def picking_findings(stack: Stack, plan: Plan, visits: Iterable[Visit], orders: Orders) -> Iterator[Finding]:
    """Three periods that follow each other must add up to the units of each paid order that ship."""
    shipped = {item.id for item in plan.items if item.shipping is not None}
    promised = {
        (visit.order_sn, goods_id): units
        for visit in visits
        if visit.order_sn and orders[visit.order_sn]["status"] == "paid"
        for goods_id, units in visit.units.items()
        if goods_id in shipped
    }
    times = sorted(order["paidAt"] for order in orders.values() if order["paidAt"])
    first, second = times[len(times) // 3], times[-1]  # A row at the very end of a period is the one to lose or double.
    periods = [["--to", first], *[["--from", first, "--to", second]] * (first < second), ["--from", second]]
    picked: Counter[tuple[str, int]] = Counter()
    for period in periods:
        for row in _rows(stack, "picking", *period):
            picked[row["orderSn"], row["goodsId"]] += row["units"]
    for order_sn, goods_id in {*promised, *picked}:
        if (units := picked[order_sn, goods_id]) != (due := promised.get((order_sn, goods_id), 0)):
            yield Finding(
                "wrong_picking", order_sn, f"order {order_sn} has {units} of item {goods_id} picked, not {due}"
            )


def payout_findings(stack: Stack, stand_in: StandIn) -> Iterator[Finding]:
    """Pays everything out. The rows of each order must then come to what the provider holds for it."""
    try:
        amount = stand_in.account.pay_out()["amount"]
    except ApiError:  # In a tiny drill, disputes and fees may leave nothing to pay out.
        return
    rows = _rows(stack, "payouts")
    if (net := sum(_cents(row["net"]) for row in rows)) != amount:
        yield Finding("wrong_export", "payouts", f"the export of payouts totals {net} cents, and the payout {amount}")
    exported: Counter[str] = Counter()
    for row in rows:
        if row["type"] != "fee":
            exported[row["orderSn"] or "no order"] += _cents(row["gross"])
    held = stand_in.account.held()
    for order_sn in sorted({*exported, *held}):
        if (cents := exported[order_sn]) != (has := held.get(order_sn, 0)):
            yield Finding("wrong_export", order_sn, f"the payouts have {cents} cents for {order_sn}, not {has}")


def _rows(stack: Stack, *arguments: str) -> list[Document]:
    with TemporaryDirectory() as folder:
        file = Path(folder, "rows.jsonl")
        stack.program("export", [*SECKILL, "export", *arguments, "--output", str(file)]).run()
        return [json.loads(line) for line in file.read_text().splitlines()]


def _cents(amount: str) -> int:
    return int(Decimal(amount) * 100)
