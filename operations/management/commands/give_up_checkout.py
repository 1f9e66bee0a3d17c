from contextlib import suppress
from typing import Any
from uuid import UUID

from django.core.management import CommandError, CommandParser

from common.databases import PAYMENTS
from common.startup.commands import SeckillCommand
from common.startup.requirements import require
from payments.cards import requests, switching
from payments.models import Checkout, CheckoutState
from payments.providers import provider
from payments.providers.base import UnknownPayment


class Command(SeckillCommand):
    help = "Treat open checkouts that the provider does not know as unpaid, as after a change from test to live keys."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("order_sns", metavar="ORDER_SN", nargs="+", type=UUID)

    def handle(self, *args: Any, order_sns: list[UUID], **options: Any) -> None:
        require("Giving up a checkout", databases=(PAYMENTS,))
        for order_sn in order_sns:
            stranded = switching.stranded().filter(order_sn=order_sn).first()
            checkout = stranded or Checkout.objects.filter(order_sn=order_sn, state=CheckoutState.OPEN).first()
            if checkout is None:
                self.stdout.write(f"{order_sn}: has no open checkout")
                continue
            if not stranded:
                with suppress(UnknownPayment):
                    provider().look_up(checkout.session_ref or "")
                    raise CommandError(f"The provider knows the checkout of {order_sn}, so cancel the order instead.")
            requests.give_up(checkout.pk)
            self.stdout.write(f"{order_sn}: given up as unpaid")
