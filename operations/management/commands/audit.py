import json
from contextlib import suppress
from typing import Any

from django.core.management import CommandError, CommandParser

from common.databases import UNAVAILABLE
from common.startup.commands import SeckillCommand
from common.startup.requirements import require
from operations.audit import audit
from operations.monitoring import audits


class Command(SeckillCommand):
    help = "Reconcile stock, orders, money and messages. Exits 1 on a discrepancy. Safe during a sale."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", dest="as_json")
        parser.add_argument("--limit", type=int, default=1000, help="findings to list; all are counted")

    def handle(self, *args: Any, as_json: bool, limit: int, **options: Any) -> None:
        require("The audit")
        report = audit(limit)
        with suppress(*UNAVAILABLE):  # A read-only replica or backup can be audited too.
            audits.record(report)
        self.stdout.write(json.dumps(report.as_dict(), indent=2) if as_json else "\n".join(report.lines()))
        if not report.balanced:
            raise CommandError(f"The audit does not balance: {report.finding_count} discrepancies.")
