from typing import Any

from django.core.management import CommandParser

from common.startup.commands import SeckillCommand, port_number, whole_number
from sandbox.running.roles import MOST_WEB_WORKERS, web_workers_for_this_machine
from sandbox.running.supervision import interrupt_on_signals
from sandbox.running.up import run_everything


class Command(SeckillCommand):
    help = "Run every process until Ctrl-C, on embedded servers unless their URLs are set."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=port_number, default=8000, help="of the API and admin (8000)")
        parser.add_argument(
            "--workers",
            type=whole_number(1, 64),
            default=web_workers_for_this_machine(),
            help=f"web processes (one for each core, up to {MOST_WEB_WORKERS})",
        )
        parser.add_argument("--cards", action="store_true", help="pay on the page of a stand-in for Stripe")
        parser.add_argument(
            "--without", choices=["payments"], action="append", default=[], help="leave a role to your own service"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        interrupt_on_signals()
        run_everything(
            port=options["port"],
            web_workers=options["workers"],
            say=self.say,
            cards=options["cards"],
            without=options["without"],
        )
