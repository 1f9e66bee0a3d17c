"""The export of payouts, against the stand-in's own books."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from operations.audit.report import Finding
from sandbox.running.roles import SECKILL
from sandbox.running.stack import Stack
from sandbox.stripe_stand_in import StandIn
from sandbox.stripe_stand_in.store import ApiError


def findings(stack: Stack, stand_in: StandIn) -> Iterator[Finding]:
    """Pays everything out. The rows of each order must then come to what the provider holds for it."""
    try:
        amount = stand_in.account.pay_out()["amount"]
    except ApiError:  # In a tiny drill, disputes and fees may leave nothing to pay out.
        return
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "payouts.jsonl")
        stack.program("export", [*SECKILL, "export", "payouts", "--output", str(file)]).run()
        rows = [json.loads(line) for line in file.read_text().splitlines()]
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


def _cents(amount: str) -> int:
    return int(Decimal(amount) * 100)
