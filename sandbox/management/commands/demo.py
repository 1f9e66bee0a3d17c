from typing import Any

from django.core.management import CommandError, CommandParser
from rich.console import Console

from common.startup.commands import SeckillCommand, port_number, whole_number
from sandbox.demo.run import run_demo
from sandbox.demo.sale import Plan
from sandbox.running.supervision import interrupt_on_signals


class Command(SeckillCommand):
    help = "Run a sale over HTTP on throwaway servers, then audit it. Touches no server of yours."

    def add_arguments(self, parser: CommandParser) -> None:
        count = whole_number(1, 1_000_000)
        parser.add_argument("--buyers", type=count, default=20_000, help="each wants one unit (20000)")
        parser.add_argument("--units", type=count, default=5_000, help="on sale (5000)")
        parser.add_argument("--connections", type=whole_number(1, 5_000), default=500, help="at once (500)")
        parser.add_argument(
            "--close-delay",
            type=whole_number(1, 600),
            default=3,
            help="seconds to close a declined order or an abandoned checkout (3)",
        )
        parser.add_argument("--cards", action="store_true", help="pay by card, at a stand-in for Stripe")
        parser.add_argument("--keep", action="store_true", help="leave the system running until Ctrl-C")
        parser.add_argument("--port", type=port_number, help="of the API and admin (any free one)")

    def handle(self, *args: Any, **options: Any) -> None:
        interrupt_on_signals()
        plan = Plan(
            options["buyers"], options["units"], options["connections"], options["close_delay"], options["cards"]
        )
        console = Console(markup=False, highlight=False, emoji=False, no_color=options["no_color"] or None)
        if fault := run_demo(plan, console, keep=options["keep"], port=options["port"]):
            raise CommandError(fault)
