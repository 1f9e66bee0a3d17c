"""What a rehearsal measured, and whether it went as a sale must."""

from typing import Any

from sandbox.load.crowd import ACCEPTED, SOLD_OUT, nearest_rank
from sandbox.load.sale import Sale, paid_per_second, payment_spans
from sandbox.rehearsal.sale import Plan

PERCENTILES = {"p50": 50, "p95": 95, "p99": 99, "max": 100}


def figures(sale: Sale[Plan]) -> dict[str, Any]:
    crowd = sale.crowd
    answered = [outcome.seconds for outcome in crowd.outcomes if outcome.told in (ACCEPTED, SOLD_OUT)]
    return {
        "name": sale.plan.name,
        "goodsId": sale.plan.goods_id,
        "answers": dict(crowd.told),
        "notSent": sale.plan.orders - len(crowd.outcomes),
        "retries": sum(max(0, outcome.attempts - 1) for outcome in crowd.outcomes),
        "orders": dict(sale.statuses),
        "declines": dict(sale.declines),
        "unitsSold": sale.item["sold"],
        "answersPerSecond": round(sale.answers_per_second),
        "paidPerSecond": round(paid_per_second(sale.orders)),
        "answerMs": _percentiles(answered),
        "acceptedToPaidMs": _percentiles([end - start for start, end in payment_spans(sale.orders)]),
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


def _faults(sale: Sale[Plan]) -> list[str]:
    plan, item, statuses = sale.plan, sale.item, sale.statuses
    faults = []
    if missed := plan.orders - sale.answered:
        faults.append(f"{missed:,} orders were neither accepted nor told 'sold out' within {plan.seconds} s.")
    if statuses["pending"]:
        faults.append(f"{statuses['pending']:,} orders were still pending {plan.seconds} s after the last was sent.")
    elif waiting := statuses["awaiting_buyer"]:
        cause = "--pay-with did not pay for them" if plan.pay_with else "give --pay-with, a command that pays there"
        faults.append(f"{waiting:,} orders were left on their pay page: {cause}.")
    elif not missed and item["sold"] != statuses["paid"]:
        faults.append(f"{statuses['paid']:,} orders are paid, but the item counts {item['sold']:,} sold.")
    if (plan.top_ups or plan.pay_with) and (declined := statuses["pay_failed"] + statuses["closed"]):
        faults.append(f"{declined:,} orders were declined or closed although their buyers meant to pay.")
    if (counted := item["stock"] + item["frozenStock"] + item["sold"]) != plan.units:
        faults.append(f"The item counts {counted:,} units, but {plan.units:,} were stocked.")
    return faults


def _percentiles(seconds: list[float]) -> dict[str, int]:
    return {name: round(1000 * nearest_rank(seconds, percent)) for name, percent in PERCENTILES.items() if seconds}
