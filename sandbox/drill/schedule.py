"""Which faults a drill meets, and which of them together."""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from sandbox.drill import failovers, faults
from sandbox.drill.deployment import Deployment
from sandbox.embedded.servers import SERVICES
from sandbox.running.roles import ALL_ROLES, WORKER_QUEUES
from sandbox.stripe_stand_in import Outage

FAULTS_IN_A_HARD_ROUND = 2.5


class Fault(NamedTuple):
    inject: Callable[[Deployment, Random], str]
    needs: frozenset[str] = frozenset()  # What no fault beside it may touch.
    rest_seconds: float = 0  # Between the recovery and the next round.


def _fault(inject: Callable[..., str], *arguments: object, needs: Sequence[str] = ()) -> Fault:
    return Fault(partial(inject, *arguments), frozenset(needs))


_DATABASES = [f"{service} database" for service in SERVICES]
_IN_EVERY_DRILL = [
    *(_fault(faults.kill_role, role, needs=[role]) for role in ALL_ROLES),
    *(_fault(faults.kill_pool_child, role, needs=[role]) for role in WORKER_QUEUES),
    *(_fault(inject, needs=["broker"]) for inject in (faults.kill_broker, faults.reorder_records)),
    # RabbitMQ can come back with a queue unusable if it is killed within 2 s of declaring it.
    _fault(faults.wipe_broker, needs=["broker"])._replace(rest_seconds=2),
    _fault(faults.repeat_records, needs=["broker", *_DATABASES]),
]
_PLAIN = [
    *(_fault(faults.restart_role, role) for role in ("web", "orders")),
    *(_fault(faults.terminate_sessions, service) for service in SERVICES),
    *map(_fault, [faults.restart_database, faults.kill_database, faults.restart_broker]),
    *map(_fault, [faults.delete_binding] * 2),
]
_OF_A_DATABASE: list[Callable[..., str]] = [
    failovers.cut_clients,
    failovers.cut_standby,
    failovers.kill_primary,
    failovers.lose_primary,
    partial(failovers.end_waits, "cancel"),
    partial(failovers.end_waits, "terminate"),
    failovers.restart_without_standby,
]
_HARD = [
    *(_fault(faults.freeze_role, role, needs=[role]) for role in ALL_ROLES),
    *(_fault(inject, service, needs=[f"{service} database"]) for inject in _OF_A_DATABASE for service in SERVICES),
    _fault(faults.cut_broker_link, needs=["broker"]),
]
# These calls each follow another, so an outage of the whole API would seldom let one be made.
_OF_ONE_CALL = {
    "POST refunds": (Outage.ANSWER_LOST, Outage.FAILING_LATE, Outage.FAILING),
    "POST payment_intents": (Outage.ANSWER_LOST, Outage.FAILING_AFTER),
    "POST payment_intents/ID/confirm": (Outage.ANSWER_LOST, Outage.FAILING_AFTER, Outage.FAILING_LATE),
}
_OF_THE_PROVIDER = [
    *(_fault(faults.disturb_provider, outage, None, needs=["provider"]) for outage in Outage),
    *(
        _fault(faults.disturb_provider, outage, endpoint, needs=["provider"])
        for endpoint, outages in _OF_ONE_CALL.items()
        for outage in outages
    ),
    _fault(faults.fail_refunds_unseen, needs=["provider", "broker", *_DATABASES]),
]


def every_fault(*, cards: bool, hard: bool) -> list[Fault]:
    return [*_IN_EVERY_DRILL, *(_HARD if hard else _PLAIN), *(_OF_THE_PROVIDER if cards else ())]


def draw_rounds(count: int, chance: Random, *, cards: bool, hard: bool) -> list[list[Fault]]:
    """The faults of a round overlap: two or three in a hard drill. None comes again before all have come."""
    kinds = every_fault(cards=cards, hard=hard)
    drawn: list[Fault] = []
    while len(drawn) < count:
        drawn += chance.sample(kinds, len(kinds))[: count - len(drawn)]
    rounds: list[list[Fault]] = [[] for _ in range(round(count / FAULTS_IN_A_HARD_ROUND) if hard else count)]
    # Those that need a database fit the fewest rounds, so they are placed first.
    for fault in sorted(drawn, key=lambda fault: fault.needs.isdisjoint(_DATABASES)):
        if fitting := [others for others in rounds if all(fault.needs.isdisjoint(other.needs) for other in others)]:
            min(fitting, key=len).append(fault)
        else:
            rounds.append([fault])
    chance.shuffle(rounds)
    return rounds
