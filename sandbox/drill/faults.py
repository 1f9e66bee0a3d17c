"""The faults of a drill. Each comes from outside the product, and ends with its victim started again."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import psutil

from common.protocol import topology
from sandbox.drill import records
from sandbox.embedded.servers import MAIN_NAMESPACE, SERVICES, Servers
from sandbox.running.roles import ALL_ROLES, WORKER_QUEUES
from sandbox.running.stack import Stack
from sandbox.stripe_stand_in import Outage, StandIn

OUTAGE_SECONDS = 2
TERMINATE_SESSIONS = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"


@dataclass(frozen=True)
class Scene:
    servers: Servers
    stack: Stack
    chance: random.Random
    stand_in: StandIn | None = None


class Fault(NamedTuple):
    strike: Callable[[Scene], str]  # Returns what it did.
    rest_seconds: float = 0  # Between the recovery and the next fault.


def kill_role(role: str, scene: Scene) -> str:
    scene.stack[role].kill()
    scene.stack[role].start()
    return f"SIGKILL {role}"


def kill_pool_child(scene: Scene) -> str:
    role = scene.chance.choice(list(WORKER_QUEUES))
    children, which = scene.stack[role].children(), scene.chance.random()
    if not children:
        return kill_role(role, scene)
    with suppress(psutil.NoSuchProcess):
        children[int(which * len(children))].kill()
    return f"SIGKILL a pool child of {role}"


def restart_role(scene: Scene) -> str:
    role = scene.chance.choice(ALL_ROLES)
    scene.stack[role].restart()
    return f"SIGTERM {role}"


def restart_database(scene: Scene) -> str:
    scene.servers.postgres.stop()
    scene.servers.postgres.start()
    return "restart PostgreSQL"


def kill_database(scene: Scene) -> str:
    scene.servers.postgres.kill()
    scene.servers.postgres.start()
    return "SIGKILL PostgreSQL"


def terminate_sessions(service: str, scene: Scene) -> str:
    with scene.servers.postgres.connect() as database:
        database.execute(TERMINATE_SESSIONS, [f"{MAIN_NAMESPACE}_{service}"])
    return f"terminate the {service} database's sessions"


def restart_broker(scene: Scene) -> str:
    scene.servers.broker.stop()
    scene.servers.broker.start()
    return "restart RabbitMQ"


def kill_broker(scene: Scene) -> str:
    scene.servers.broker.kill()
    scene.servers.broker.start()
    return "SIGKILL RabbitMQ"


def wipe_broker(scene: Scene) -> str:
    scene.servers.broker.wipe()
    return "wipe RabbitMQ"


def delete_binding(scene: Scene) -> str:
    route = scene.chance.choice(topology.WORK)
    with records.channel_to(scene.stack.env) as channel:
        channel.queue_unbind(route.queue, route.exchange, route.key)
    return f"unbind {route.queue}"


def repeat_records(scene: Scene) -> str:
    return f"repeat {records.repeat(scene.stack.env, scene.chance):,} records"


def reorder_records(scene: Scene) -> str:
    return f"delay and reorder {records.reorder(scene.stack.env, scene.chance):,} records"


def disturb_provider(outage: Outage, scene: Scene) -> str:
    assert scene.stand_in is not None
    scene.stand_in.api.outage = outage
    time.sleep(OUTAGE_SECONDS)
    scene.stand_in.api.outage = None
    return f"the provider: {outage.replace('_', ' ')}"


# Faults are drawn without replacement, so a drill of 21 meets every kind. The quick ones are in the deck twice.
DECK = [
    *(Fault(partial(kill_role, role)) for role in ALL_ROLES),
    *(Fault(partial(terminate_sessions, service)) for service in SERVICES),
    *map(Fault, [restart_role, restart_database, kill_database, restart_broker, kill_broker]),
    # RabbitMQ can come back with a queue unusable if it is killed within 2 s of declaring it.
    Fault(wipe_broker, rest_seconds=2),
    *map(Fault, [kill_pool_child, delete_binding, repeat_records, reorder_records] * 2),
]
CARD_DECK = [*dict.fromkeys(DECK), *(Fault(partial(disturb_provider, outage)) for outage in Outage)]


def deal(count: int, chance: random.Random, deck: Sequence[Fault] = DECK) -> list[Fault]:
    dealt: list[Fault] = []
    while len(dealt) < count:
        dealt += chance.sample(deck, len(deck))
    return dealt[:count]
