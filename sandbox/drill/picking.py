"""The warehouse's files, against the units that the buyers were promised."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from operations.audit.report import Finding
from sandbox.drill.comparison import Orders
from sandbox.drill.plan import Plan
from sandbox.drill.visits import Visit
from sandbox.running.roles import SECKILL
from sandbox.running.stack import Stack


def findings(stack: Stack, plan: Plan, visits: Iterable[Visit], orders: Orders) -> Iterator[Finding]:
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
    with TemporaryDirectory() as folder:
        file = Path(folder) / "picking.jsonl"
        for period in periods:
            stack.program("export", [*SECKILL, "export", "picking", *period, "--output", str(file)]).run()
            for row in map(json.loads, file.read_text().splitlines()):
                picked[row["orderSn"], row["goodsId"]] += row["units"]
    for order_sn, goods_id in {*promised, *picked}:
        if (units := picked[order_sn, goods_id]) != (due := promised.get((order_sn, goods_id), 0)):
            yield Finding(
                "wrong_picking", order_sn, f"order {order_sn} has {units} of item {goods_id} picked, not {due}"
            )
