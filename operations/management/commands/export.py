import sys
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from common import databases
from common.requirements import require
from operations import exporting
from operations.exporting import Period, Totals, parse_moment

EXPORTS = {"orders": (exporting.ORDERS, databases.ORDERS), "payments": (exporting.PAYMENTS, databases.PAYMENTS)}


class Command(BaseCommand):
    help = "Write a period's orders or payments as CSV to standard output, and their totals to standard error."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("table", choices=EXPORTS)
        parser.add_argument("--from", dest="start", metavar="T", help="ISO 8601 date or time; UTC without an offset")
        parser.add_argument("--to", dest="end", metavar="T", help="likewise, and not included")

    def handle(self, *args: Any, table: str, start: str | None, end: str | None, **options: Any) -> None:
        try:
            period = Period(*(None if text is None else parse_moment(text) for text in (start, end)))
        except ValueError as error:
            raise CommandError(str(error)) from None
        export, database = EXPORTS[table]
        require("The export", databases=(database,))
        totals = Totals(export.groups)
        try:
            for chunk in export.csv(period, totals):
                sys.stdout.buffer.write(chunk.encode())
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise CommandError(f"The export is incomplete: {error.strerror}.") from None
        self.stderr.style_func = None  # Totals are not errors.
        self.stderr.write(f"{table.capitalize()} {period}:")
        for total in totals.lines():
            self.stderr.write(f"  {total.name}: {total.amount} in {total.rows} row{'' if total.rows == 1 else 's'}")
