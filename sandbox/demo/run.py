"""The demo from start to end: servers, roles, buyers, sale, audit."""

import shlex
from contextlib import nullcontext

import uvloop
from rich.console import Console

from sandbox.demo import report
from sandbox.demo.sale import Plan, hold_sale
from sandbox.embedded.ports import require_free
from sandbox.embedded.servers import throwaway_servers
from sandbox.load.accounts import open_accounts
from sandbox.load.client import Target
from sandbox.running.hosting import host
from sandbox.running.stack import Stack
from sandbox.stripe_stand_in import StandIn

PROVIDER_CALLS_PER_SECOND = 150  # At Stripe's own 25, the winners would wait minutes for their pay pages.


def run_demo(plan: Plan, console: Console, *, keep: bool, port: int | None) -> str | None:
    """Returns what went wrong with the sale, if anything did."""

    def say(text: str) -> None:
        console.print(text, soft_wrap=True)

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
    return fault
