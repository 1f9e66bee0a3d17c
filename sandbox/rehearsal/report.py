"""What a rehearsal measured, and whether it went as a sale must."""

import math
from collections import Counter
from datetime import datetime
from typing import Any

from sandbox.load.crowd import ACCEPTED
from sandbox.rehearsal.sale import Sale

SOLD_OUT = "sold_out"
PERCENTILES = {"p50": 50, "p95": 95, "p99": 99, "max": 100}


def figures(sale: Sale) -> dict[str, Any]:
    crowd = sale.crowd
    # Both ends of a payment are read from the database's clock.
    spans = [(_time(order["createdAt"]), _time(order["paidAt"])) for order in sale.orders if order["paidAt"]]
    paying_seconds = max(end for _, end in spans) - min(start for start, _ in spans) if spans else 0
    answered = [outcome.seconds for outcome in crowd.outcomes if outcome.told in (ACCEPTED, SOLD_OUT)]
    return {
        "name": sale.plan.name,
        "goodsId": sale.plan.goods_id,
        "answers": dict(crowd.told),
        "notSent": sale.plan.orders - len(crowd.outcomes),
        "retries": sum(max(0, outcome.attempts - 1) for outcome in crowd.outcomes),
        "orders": dict(Counter(order["status"] for order in sale.orders)),
        "declines": dict(Counter(order["failureReason"] for order in sale.orders if order["failureReason"])),
        "unitsSold": sale.item["sold"],
        "answersPerSecond": round(len(answered) / (crowd.finished - crowd.started)),
        "paidPerSecond": round(len(spans) / paying_seconds) if paying_seconds else 0,
        "answerMs": _percentiles(answered),
        "acceptedToPaidMs": _percentiles([end - start for start, end in spans]),
        "faults": _faults(sale),
    }


def lines(report: dict[str, Any]) -> list[str]:
    def counts(name: str) -> str:
        return ", ".join(f"{count:,} {what}" for what, count in report[name].items()) or "none"

    def times(name: str) -> str:
        return ", ".join(f"{what} {ms:,} ms" for what, ms in report[name].items()) or "none"

    rows = {
        "Answers": counts("answers"),
        "Retries": f"{report['retries']:,}",
        "Orders": counts("orders"),
        "Declines": counts("declines"),
        "Units sold": f"{report['unitsSold']:,}",
        "Answers a second": f"{report['answersPerSecond']:,}",
        "Paid a second": f"{report['paidPerSecond']:,}",
        "Time to answer": times("answerMs"),
        "Accepted to paid": times("acceptedToPaidMs"),
    }
    return [f"{label:<18}{value}" for label, value in rows.items()]


def _faults(sale: Sale) -> list[str]:
    plan, told, item = sale.plan, sale.crowd.told, sale.item
    statuses = Counter(order["status"] for order in sale.orders)
    faults = []
    if missed := plan.orders - told[ACCEPTED] - told[SOLD_OUT]:
        faults.append(f"{missed:,} orders were neither accepted nor told 'sold out' within {plan.seconds} s.")
    if statuses["pending"]:
        faults.append(f"{statuses['pending']:,} orders were still pending {plan.seconds} s after the last was sent.")
    elif not missed and item["sold"] != statuses["paid"]:
        faults.append(f"{statuses['paid']:,} orders are paid, but the item counts {item['sold']:,} sold.")
    if plan.top_ups and (declined := statuses["pay_failed"] + statuses["closed"]):
        faults.append(f"{declined:,} orders were declined although their buyers had the money.")
    if (counted := item["stock"] + item["frozenStock"] + item["sold"]) != plan.units:
        faults.append(f"The item counts {counted:,} units, but {plan.units:,} were stocked.")
    return faults


def _percentiles(seconds: list[float]) -> dict[str, int]:
    ranked = sorted(seconds)
    return {
        name: round(1000 * ranked[math.ceil(len(ranked) * percent / 100) - 1])
        for name, percent in PERCENTILES.items()
        if ranked
    }


def _time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
