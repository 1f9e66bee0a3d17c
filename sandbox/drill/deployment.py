"""The throwaway servers and roles that a drill runs on."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

from sandbox.drill.visits import Visit
from sandbox.embedded.proxy import Proxy
from sandbox.embedded.replicated import ReplicatedPostgres
from sandbox.embedded.servers import SERVICES, Servers, throwaway_servers
from sandbox.running.roles import ALL_ROLES
from sandbox.running.stack import Stack
from sandbox.stripe_stand_in import StandIn

# The times are short, so that lost requests are resent and declined orders close while the faults go on.
SETTINGS = {"SECKILL_CLOSE_DELAY_SECONDS": "3", "SECKILL_REPLY_TIMEOUT_SECONDS": "2", "SECKILL_ORDER_EVENTS": "true"}
CARD_SETTINGS = {
    "SECKILL_PAY_WITHIN_SECONDS": "4",
    "SECKILL_PROVIDER_POLL_SECONDS": "2",
    "SECKILL_REFUND_DOUBT_SECONDS": "10",  # One may yet be made after that, so the shop waits until the faults end.
}
PROVIDER_CALLS_PER_SECOND = 150
WEBHOOK_FAULT_CHANCE = 0.1  # Each of: lost, late and repeated.


@dataclass(frozen=True)
class Deployment:
    servers: Servers
    stack: Stack
    stand_in: StandIn | None
    # A hard drill has these too.
    replicated: dict[str, ReplicatedPostgres]  # By service.
    broker_link: Proxy | None
    visits: list[Visit] = field(default_factory=list)  # For a fault that changes how an order must end.


@contextmanager
def deployment(seed: int, *, cards: bool, hard: bool) -> Iterator[Deployment]:
    """The roles are not yet set up or started. With `hard` there are two of each, and each database has a standby."""
    with ExitStack() as running:
        servers = running.enter_context(throwaway_servers())
        # A killed role cannot remove its temporary files, so they go where the servers' do.
        env = {**servers.env, **SETTINGS, "TMPDIR": str(servers.home.path)}
        stand_in = running.enter_context(_unreliable_provider(seed)) if cards else None
        env = stand_in.environment(env | CARD_SETTINGS) if stand_in else env
        replicated, broker_link = {}, None
        if hard:
            for service in SERVICES:
                replicated[service] = running.enter_context(ReplicatedPostgres(servers.home.path / service))
                env[f"SECKILL_{service.upper()}_DATABASE_URL"] = replicated[service].create_database(service)
            broker_link = running.enter_context(closing(Proxy(env["SECKILL_BROKER_URL"])))
        role_env = {role: {"SECKILL_BROKER_URL": broker_link.url} for role in ALL_ROLES} if broker_link else {}
        stack = Stack(env, servers.home.logs, roles=ALL_ROLES * (2 if hard else 1), role_env=role_env)
        running.callback(stack.kill)
        if stand_in:
            stand_in.notify(stack.url)
        yield Deployment(servers, stack, stand_in, replicated, broker_link)


def _unreliable_provider(seed: int) -> StandIn:
    stand_in = StandIn(calls_per_second=PROVIDER_CALLS_PER_SECOND, seed=seed)
    stand_in.webhooks.lose = stand_in.webhooks.delay = stand_in.webhooks.repeat = WEBHOOK_FAULT_CHANCE
    stand_in.api.late_seconds = None  # The fault says when.
    return stand_in
