from typing import Any

from django.core.management import CommandError, CommandParser

from common.startup.commands import SeckillCommand
from common.startup.requirements import require
from operations.monitoring import report
from operations.monitoring.status import gather


class Command(SeckillCommand):
    help = "Show the dashboard's facts, and say what is wrong. Cheap enough to run during a sale."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", dest="as_json")
        parser.add_argument("--check", action="store_true", help="exit 1 if anything is wrong")

    def handle(self, *args: Any, as_json: bool, check: bool, **options: Any) -> None:
        require("Status")
        status = gather()
        self.stdout.write(
            status.model_dump_json(by_alias=True, indent=2) if as_json else "\n".join(report.lines(status))
        )
        if check and not status.healthy:
            raise CommandError(status.problems[0].text)
