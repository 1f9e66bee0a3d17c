import json
import shlex
import shutil
import ssl
from decimal import Decimal
from typing import Any

import uvloop
from django.conf import settings
from django.core.management import CommandError, CommandParser
from pydantic import TypeAdapter

from common.startup.commands import SeckillCommand, whole_number
from common.values import Price
from sandbox.load.client import Target
from sandbox.load.shop import ApiError
from sandbox.rehearsal import report
from sandbox.rehearsal.sale import Plan, create_item, hold_sale, take_off_sale
from sandbox.running.supervision import interrupt_on_signals

# With balances the made-up money stays in the ledger, so the price is the least there is. Providers have a minimum,
# and open only some 25 pay pages a second.
DEFAULTS = {"orders": 10_000, "price": Decimal("0.01")}
CARD_DEFAULTS = {"orders": 500, "price": Decimal("100.00")}


def price(text: str) -> Decimal:
    return TypeAdapter(Price).validate_python(text)


class Command(SeckillCommand):
    help = "Hold a practice sale on your staging deployment, with SECKILL_SERVICE_KEY. Its orders stay there."

    def add_arguments(self, parser: CommandParser) -> None:
        count = whole_number(1, 1_000_000)
        parser.add_argument("--url", required=True, help="of the deployment, such as https://sale.example.com")
        parser.add_argument("--orders", type=count, help="to send, for one unit each (10000, or 500 with --pay-with)")
        parser.add_argument("--units", type=count, help="on sale (half of --orders)")
        parser.add_argument("--buyers", type=count, default=1000, help="who share the orders (1000)")
        parser.add_argument("--connections", type=whole_number(1, 5_000), default=200, help="at once (200)")
        parser.add_argument("--rate", type=count, help="orders a second (as fast as they are answered)")
        parser.add_argument("--seconds", type=whole_number(1, 3600), default=60, help="limit on each stage (60)")
        parser.add_argument("--no-top-ups", action="store_false", dest="top_ups", help="for your own payment service")
        parser.add_argument("--price", type=price, help="of the item (0.01, or 100.00 with --pay-with)")
        parser.add_argument(
            "--pay-with",
            type=shlex.split,
            default=[],
            metavar="COMMAND",
            help="for cards: is run for each order, with its paymentUrl as the last argument, and pays there",
        )
        parser.add_argument("--json", action="store_true", dest="as_json")

    def handle(self, *args: Any, url: str, as_json: bool, **options: Any) -> None:
        if (command := options["pay_with"]) and not shutil.which(command[0]):
            raise CommandError(f"--pay-with: there is no program {command[0]}.")
        defaults = CARD_DEFAULTS if command else DEFAULTS
        options |= {name: options[name] or default for name, default in defaults.items()}
        options["top_ups"] &= not command
        options["units"] = options["units"] or max(1, options["orders"] // 2)
        names = ("orders", "units", "buyers", "connections", "rate", "seconds", "top_ups", "price", "pay_with")
        plan = Plan(**{name: options[name] for name in names})
        if plan.rate and plan.orders >= plan.rate * plan.seconds:
            raise CommandError("That many orders at that rate need more time: raise --seconds.")
        if not settings.SERVICE_KEYS:
            raise CommandError("Set SECKILL_SERVICE_KEY to the deployment's service key.")
        try:
            target = Target(url, settings.SERVICE_KEYS[0].decode())
        except ValueError as error:
            raise CommandError(f"--url: {error}") from None
        try:
            figures = self._rehearse(plan, target)
        except ssl.SSLCertVerificationError as error:
            raise CommandError(error) from None
        self.stdout.write(json.dumps(figures, indent=2) if as_json else "\n".join(report.lines(figures)))
        if figures["faults"]:
            raise CommandError(" ".join(figures["faults"]))

    def _rehearse(self, plan: Plan, target: Target) -> dict[str, Any]:
        interrupt_on_signals()
        uvloop.run(create_item(plan, target))
        try:
            self._say(f"Created item {plan.goods_id}, named {plan.name}")
            return report.figures(uvloop.run(hold_sale(plan, target, self._say)))
        finally:
            try:
                uvloop.run(take_off_sale(plan, target))
            except ApiError as error:
                self._say(f"Could not pause item {plan.goods_id}, so it closes at its endsAt: {error}")

    def _say(self, text: str) -> None:
        self.stderr.write(text, style_func=str)
