"""What the drill's shop does about refunds that have failed. It has the public API, and nothing else."""

from collections.abc import Iterable
from decimal import Decimal

from sandbox.drill.comparison import Orders
from sandbox.drill.visits import Visit
from sandbox.load import shop
from sandbox.load.client import Target


async def make_good(target: Target, visits: Iterable[Visit], orders: Orders) -> None:
    """Harmless to repeat, so the caller need not wait for the outcome."""
    for visit in visits:
        if not (order := orders.get(visit.order_sn or "")):
            continue
        path = f"/api/orders/{visit.order_sn}"
        if "paid" not in visit.may_end and Decimal(order["refundOwed"]):
            await shop.call(target, "POST", f"{path}/refund")
        elif order["status"] == "paid" and Decimal(order["netAmount"]) > visit.spent("paid"):
            # `refundOwed` would miss a refund that failed before the shop made its next, for another cause.
            for each in await shop.list_all(target, f"{path}/adjustments"):
                if each["refundStatus"] == "failed":
                    again = {"refund": each["refund"]}
                    await shop.call(target, "POST", f"{path}/adjustments", again, key=f"again-{each['number']}")
