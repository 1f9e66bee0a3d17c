from typing import Any
from uuid import UUID

from django.core.management import CommandParser

from common.databases import ORDERS, PAYMENTS
from common.startup.commands import SeckillCommand
from common.startup.requirements import require
from operations.repairs.orphans import refund_orphans
from payments.models import Checkout, CheckoutState


class Command(SeckillCommand):
    help = "Refund charges whose orders were lost by restoring an older backup. Safe to repeat."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("order_sns", metavar="ORDER_SN", nargs="+", type=UUID, help="as the audit names them")

    def handle(self, *args: Any, order_sns: list[UUID], **options: Any) -> None:
        require("Refunding orphans", databases=(ORDERS, PAYMENTS))
        charges = refund_orphans([str(order_sn) for order_sn in order_sns])
        paid_by_card = Checkout.objects.filter(order_sn__in=order_sns, state=CheckoutState.PAID)
        by_card = {str(order_sn) for order_sn in paid_by_card.values_list("order_sn", flat=True)}
        for charge in charges:
            where = "goes back to the card of" if charge["orderSn"] in by_card else "is back with"
            self.stdout.write(f"{charge['orderSn']}: {charge['amount']} {where} user {charge['userId']!r}")
