"""Refunding charges whose orders are gone, as after restoring the orders database from an older backup."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.core.management import CommandError, CommandParser

from common.databases import ORDERS, PAYMENTS
from common.messaging.inbox import RECORDS_PER_TRANSACTION
from common.messaging.records import in_chunks
from common.protocol.records import ReverseRecord
from common.startup.commands import SeckillCommand
from common.startup.requirements import require
from orders.documents import read_orders
from payments import ledger, reversing
from payments.models import Checkout, CheckoutState


class Command(SeckillCommand):
    help = "Refund charges whose orders were lost by restoring an older backup. Safe to repeat."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("order_sns", metavar="ORDER_SN", nargs="+", type=UUID, help="as the audit names them")

    def handle(self, *args: Any, order_sns: list[UUID], **options: Any) -> None:
        require("Refunding orphans", databases=(ORDERS, PAYMENTS))
        charges = _refund([str(order_sn) for order_sn in order_sns])
        paid_by_card = Checkout.objects.filter(order_sn__in=order_sns, state=CheckoutState.PAID)
        by_card = {str(order_sn) for order_sn in paid_by_card.values_list("order_sn", flat=True)}
        for charge in charges:
            where = "goes back to the card of" if charge["orderSn"] in by_card else "is back with"
            self.stdout.write(f"{charge['orderSn']}: {charge['amount']} {where} user {charge['userId']!r}")


def _refund(order_sns: Sequence[str]) -> list[ReverseRecord]:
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
