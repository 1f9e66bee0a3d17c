from contextlib import ExitStack
from pathlib import Path
from typing import Any

from django.core.management import CommandParser

from common.outbound.discovery import SERVER_URLS, default_home
from common.startup.commands import SeckillCommand, port_number, whole_number
from sandbox.embedded.errors import LaunchError
from sandbox.embedded.home import Home
from sandbox.embedded.ports import require_free
from sandbox.embedded.servers import Servers
from sandbox.running.hosting import host
from sandbox.running.one_shot import SET_UP, own_settings
from sandbox.running.roles import ALL_ROLES, MOST_WEB_WORKERS, web_workers_for_this_machine
from sandbox.running.stack import Stack
from sandbox.running.supervision import interrupt_on_signals
from sandbox.stripe_stand_in import StandIn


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

    def handle(self, *args: Any, port: int, workers: int, cards: bool, without: list[str], **options: Any) -> None:
        interrupt_on_signals()
        home = Home(default_home())
        env = own_settings()
        missing = [name for name in SERVER_URLS if name not in env]
        embedded = len(missing) == len(SERVER_URLS)
        with ExitStack() as running:
            running.enter_context(home.claimed())
            if missing and not embedded:
                raise LaunchError(f"{missing[0]} is not set: set all three URLs, or none for embedded servers.")
            require_free(port)

            servers = None
            if embedded:
                self.say(f"Starting PostgreSQL and RabbitMQ in {home.path}")
                servers = running.enter_context(Servers(home))
                env = {**servers.env, **env}

            stand_in = None
            if cards:
                stand_in = StandIn(port=home.port("stand_in"), journal=home.path / "stand_in.jsonl")
                running.enter_context(stand_in)
                env = stand_in.environment(env)

            self.say("Setting up, and starting the web server, the workers and beat")
            roles = [role for role in ALL_ROLES if role not in without]
            stack = Stack(env, home.logs, roles=roles, port=port, web_workers=workers, cwd=Path.cwd())
            if stand_in:
                stand_in.notify(stack.url)
            stack.setup()
            if embedded:
                home.remember(SET_UP, "yes")
            running.enter_context(stack)
            if stand_in:
                dashboard = f"{stand_in.url}/dashboard"
                self.say(f"The stand-in for Stripe has a dashboard, for refunds and disputes: {dashboard}\n")
            host(stack, home, servers, self.say)
