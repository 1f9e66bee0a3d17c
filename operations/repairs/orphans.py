"""Refunding charges whose orders are gone, as after restoring the orders database from an older backup."""

from collections.abc import Sequence

from django.core.management.base import CommandError

from common.messaging.inbox import RECORDS_PER_TRANSACTION
from common.messaging.records import in_chunks
from common.protocol.records import ReverseRecord
from orders.documents import read_orders
from payments import ledger, reversing


def refund_orphans(order_sns: Sequence[str]) -> list[ReverseRecord]:
    """Checks every number before it refunds any. A charge that is already refunded stays as it is.
    A card's refund is left to the payments worker, and one that failed is tried again.

    An order is committed before its charge is asked for. So once the charge has been seen, an order that is
    missing will not turn up.
    """
    histories = ledger.rows_by_order(order_sns)
    existing = read_orders(order_sns)
    requests: list[ReverseRecord] = []
    for order_sn in dict.fromkeys(order_sns):
        if order_sn in existing:
            raise CommandError(f"Order {order_sn} exists, so refund or replay it as an order. Nothing was refunded.")
        charge = next((row for row in histories[order_sn] if row.is_successful_charge), None)
        if charge is None:
            raise CommandError(f"The ledger has no charge for {order_sn}. Nothing was refunded.")
        requests.append({"orderSn": order_sn, "userId": charge.user_id, "amount": charge.amount})
    # Not through the queue: with no order to receive it, each answer would become a dead letter.
    for chunk in in_chunks(requests, RECORDS_PER_TRANSACTION):
        reversing.reverse(chunk, orphaned=True)
    return requests
