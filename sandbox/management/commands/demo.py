import shlex
from contextlib import nullcontext
from dataclasses import fields
from functools import partial
from typing import Any

import uvloop
from django.core.management import CommandError, CommandParser
from rich.console import Console

from common.startup.commands import SeckillCommand, port_number, whole_number
from sandbox.demo import report
from sandbox.demo.sale import Plan, hold_sale
from sandbox.embedded.ports import require_free
from sandbox.embedded.servers import throwaway_servers
from sandbox.load.accounts import open_accounts
from sandbox.load.client import Target
from sandbox.running.hosting import host
from sandbox.running.stack import Stack
from sandbox.running.supervision import interrupt_on_signals
from sandbox.stripe_stand_in import StandIn

PROVIDER_CALLS_PER_SECOND = 150  # At Stripe's own 25, the winners would wait minutes for their pay pages.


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

    def handle(self, *args: Any, keep: bool, port: int | None, **options: Any) -> None:
        interrupt_on_signals()
        plan = Plan(**{field.name: options[field.name] for field in fields(Plan)})
        console = Console(markup=False, highlight=False, emoji=False, no_color=options["no_color"] or None)
        say = partial(console.print, soft_wrap=True)
        if port:
            require_free(port)
        say("Starting throwaway PostgreSQL and RabbitMQ")
        provider = StandIn(calls_per_second=PROVIDER_CALLS_PER_SECOND) if plan.cards else nullcontext()
        with throwaway_servers() as servers, provider as stand_in:
            delays = dict.fromkeys(("SECKILL_CLOSE_DELAY_SECONDS", "SECKILL_PAY_WITHIN_SECONDS"), str(plan.close_delay))
            env = {**servers.env, **delays, "TMPDIR": str(servers.home.path)}
            stack = Stack(stand_in.environment(env) if stand_in else env, servers.home.logs, port=port)
            say("Creating tables and queues")
            stack.setup()
            if stand_in:
                stand_in.notify(stack.url)
            else:
                open_accounts(stack, plan.balances())
            say("Starting the web server, the Celery workers and beat")
            with stack:
                say(f"\n{plan.buyers:,} buyers rush for {plan.units:,} units at {stack.url}")
                sale = uvloop.run(hold_sale(plan, Target(stack.url, stack.service_key), console, stand_in))
                audit = stack.audit()
                fault = report.fault(sale, audit, stand_in.account.held() if stand_in else None)
                report.show(sale, audit, console)
                if keep:
                    home = shlex.quote(str(servers.home.path))
                    say(f"\nOther commands reach this system with SECKILL_HOME={home}")
                    host(stack, servers.home, servers, say)
                stack.kill()  # Nothing here is worth a slow, orderly stop.
        if fault:
            raise CommandError(fault)
