"""Everything in one terminal: the servers, unless their URLs are given, and every role."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path

from common.outbound.discovery import SERVER_URLS, default_home
from sandbox.embedded.errors import LaunchError
from sandbox.embedded.home import Home
from sandbox.embedded.ports import require_free
from sandbox.embedded.servers import Servers
from sandbox.running.hosting import host
from sandbox.running.one_shot import SET_UP, own_settings
from sandbox.running.roles import ALL_ROLES
from sandbox.running.stack import Stack
from sandbox.stripe_stand_in import StandIn


def run_everything(
    *, port: int, web_workers: int, say: Callable[[str], None], cards: bool = False, without: Collection[str] = ()
) -> None:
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
            say(f"Starting PostgreSQL and RabbitMQ in {home.path}")
            servers = running.enter_context(Servers(home))
            env = {**servers.env, **env}

        stand_in = None
        if cards:
            stand_in = running.enter_context(StandIn(port=home.port("stand_in"), journal=home.path / "stand_in.jsonl"))
            env = stand_in.environment(env)

        say("Setting up, and starting the web server, the workers and beat")
        roles = [role for role in ALL_ROLES if role not in without]
        stack = Stack(env, home.logs, roles=roles, port=port, web_workers=web_workers, cwd=Path.cwd())
        if stand_in:
            stand_in.notify(stack.url)
        stack.setup()
        if embedded:
            home.remember(SET_UP, "yes")
        running.enter_context(stack)
        if stand_in:
            say(f"The stand-in for Stripe has a dashboard, for refunds and disputes: {stand_in.url}/dashboard\n")
        host(stack, home, servers, say)
