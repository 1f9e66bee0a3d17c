"""The faults of a database that has a synchronous standby. Each ends with a standby that commits wait for again."""

import time
from random import Random

from sandbox.drill.deployment import Deployment
from sandbox.drill.faults import cut_link
from sandbox.embedded.replicated import ReplicatedPostgres

WITHOUT_STANDBY_SECONDS = 6  # Long enough for a client to be refused and to repeat its request a few times.
# A waiting commit keeps its locks. Past intake's lock timeout, another process answers repeats by reading alone.
WAIT_SECONDS = 0.5
WAITING_FOR_THE_STANDBY = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


def cut_clients(service: str, system: Deployment, chance: Random) -> str:
    return cut_link(system.replicated[service].primary.clients, f"the {service} primary", chance)


def cut_standby(service: str, system: Deployment, chance: Random) -> str:
    return cut_link(system.replicated[service].primary.replication, f"the {service} standby", chance)


def kill_primary(service: str, system: Deployment, chance: Random) -> str:
    _replace_primary(system.replicated[service])
    return f"{service} failover: SIGKILL the primary"


def lose_primary(service: str, system: Deployment, chance: Random) -> str:
    """The old primary falls silent, and later answers again without knowing that it was replaced."""
    database = system.replicated[service]
    database.primary.silence()
    time.sleep(1)
    database.fail_over()
    time.sleep(chance.uniform(2, 6))
    database.standby.clients.resume()
    time.sleep(2)
    database.rebuild_standby()
    return f"{service} failover: the primary is silent, then back"


def end_waits(how: str, service: str, system: Deployment, chance: Random) -> str:
    """`how` is "cancel" or "terminate". Either lets the primary show commits that the standby will never get."""
    database = system.replicated[service]
    database.primary.replication.silence()
    until = time.monotonic() + WITHOUT_STANDBY_SECONDS
    with database.primary.postgres.connect() as primary:
        while time.monotonic() < until:
            primary.execute(f"SELECT pg_{how}_backend(pid) {WAITING_FOR_THE_STANDBY}")
            time.sleep(WAIT_SECONDS)
    _replace_primary(database)
    return f"{service} failover: no standby, {how} the waits"


def restart_without_standby(service: str, system: Deployment, chance: Random) -> str:
    database = system.replicated[service]
    database.primary.replication.silence()
    time.sleep(1)
    database.primary.postgres.kill()
    database.primary.postgres.start()
    time.sleep(WITHOUT_STANDBY_SECONDS)
    _replace_primary(database)
    return f"{service} failover: no standby, restart the primary"


def _replace_primary(database: ReplicatedPostgres) -> None:
    database.primary.postgres.kill()
    database.fail_over()
    database.rebuild_standby()
