from argparse import ArgumentParser
from typing import Any
from uuid import UUID

from django.core.management import BaseCommand, CommandError

from common.databases import ORDERS, PAYMENTS
from common.requirements import require
from operations.orphans import NotAnOrphan, refund_orphans


class Command(BaseCommand):
    help = "Refund charges whose orders were lost by restoring an older backup. Safe to repeat."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("order_sns", metavar="ORDER_SN", nargs="+", type=UUID, help="as the audit names them")

    def handle(self, *args: Any, order_sns: list[UUID], **options: Any) -> None:
        require("Refunding orphans", databases=(ORDERS, PAYMENTS))
        try:
            charges = refund_orphans([str(order_sn) for order_sn in order_sns])
        except NotAnOrphan as error:
            raise CommandError(f"{error} Nothing was refunded.") from None
        for charge in charges:
            self.stdout.write(f"{charge['orderSn']}: {charge['amount']} is back with user {charge['userId']!r}")
