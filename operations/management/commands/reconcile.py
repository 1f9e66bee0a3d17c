from typing import Any

from django.core.management import CommandError, CommandParser

from common.databases import PAYMENTS
from common.startup.commands import SeckillCommand
from common.startup.requirements import require
from operations.exporting import period_of_options
from payments.cards.reconciling import Reconciliation
from payments.providers import provider, takes_cards


class Command(SeckillCommand):
    help = "Compare the ledger with the payment provider's own list. Exits 1 on a difference. Changes nothing."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--from", dest="start", metavar="T", help="checkouts opened from this ISO 8601 time on")
        parser.add_argument("--to", dest="end", metavar="T", help="and before this one")

    def handle(self, *args: Any, start: str | None, end: str | None, **options: Any) -> None:
        period = period_of_options(start, end)
        require("Reconciling", databases=(PAYMENTS,))
        if not takes_cards():
            raise CommandError("SECKILL_PAYMENT_PROVIDER is balance, so there is no provider: run `seckill audit`.")
        reconciliation, differences = Reconciliation(provider(), period.start, period.end), 0
        for difference in reconciliation.differences():
            differences += 1
            self.stdout.write(difference)
        compared = f"Payments compared {period}: {reconciliation.compared:,}. Differences: {differences:,}."
        if differences:
            raise CommandError(compared)
        self.stdout.write(compared)
