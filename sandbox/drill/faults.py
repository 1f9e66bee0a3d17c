"""The faults of a drill. Each comes from outside the product, ends with its victim mended, and says what it did."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from random import Random

import psutil

from common.protocol import topology
from orders.models import OrderStatus
from sandbox.drill import records
from sandbox.drill.comparison import read
from sandbox.drill.deployment import Deployment
from sandbox.drill.plan import Habit
from sandbox.drill.visits import Visit, payments_by_order
from sandbox.embedded.proxy import Proxy
from sandbox.embedded.servers import MAIN_NAMESPACE
from sandbox.stripe_stand_in import Outage

OUTAGE_SECONDS, LONGEST_OUTAGE_SECONDS = 2, 45
CALLS_IN_AN_OUTAGE = 12
LATE_SECONDS = 4  # After an outage, until the provider does what it put off. Calls are tried again before that.
UNSEEN_REFUNDS = 3
READ_PAID = f"SELECT order_sn::text FROM orders WHERE status = {OrderStatus.PAID}"
TERMINATE_SESSIONS = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
DIRECTIONS = {"to": (True, False), "from": (False, True), "to and from": (True, True)}


def kill_role(role: str, system: Deployment, chance: Random) -> str:
    process = chance.choice(system.stack.instances(role))
    process.kill()
    process.start()
    return f"SIGKILL {process.name}"


def restart_role(role: str, system: Deployment, chance: Random) -> str:
    system.stack[role].restart()
    return f"SIGTERM {role}"


def freeze_role(role: str, system: Deployment, chance: Random) -> str:
    """At the longest, it outlasts every lock and lease that the role holds."""
    process, seconds = chance.choice(system.stack.instances(role)), chance.randint(3, 14)
    os.killpg(process.pid, signal.SIGSTOP)
    time.sleep(seconds)
    os.killpg(process.pid, signal.SIGCONT)
    return f"freeze {process.name} for {seconds} s"


def kill_pool_child(role: str, system: Deployment, chance: Random) -> str:
    children, which = system.stack[role].children(), chance.random()
    if not children:
        return kill_role(role, system, chance)
    with suppress(psutil.NoSuchProcess):
        children[int(which * len(children))].kill()
    return f"SIGKILL a pool child of {role}"


def restart_database(system: Deployment, chance: Random) -> str:
    system.servers.postgres.stop()
    system.servers.postgres.start()
    return "restart PostgreSQL"


def kill_database(system: Deployment, chance: Random) -> str:
    system.servers.postgres.kill()
    system.servers.postgres.start()
    return "SIGKILL PostgreSQL"


def terminate_sessions(service: str, system: Deployment, chance: Random) -> str:
    with system.servers.postgres.connect() as database:
        database.execute(TERMINATE_SESSIONS, [f"{MAIN_NAMESPACE}_{service}"])
    return f"terminate the {service} database's sessions"


def restart_broker(system: Deployment, chance: Random) -> str:
    system.servers.broker.stop()
    system.servers.broker.start()
    return "restart RabbitMQ"


def kill_broker(system: Deployment, chance: Random) -> str:
    system.servers.broker.kill()
    system.servers.broker.start()
    return "SIGKILL RabbitMQ"


def wipe_broker(system: Deployment, chance: Random) -> str:
    system.servers.broker.wipe()
    return "wipe RabbitMQ"


def delete_binding(system: Deployment, chance: Random) -> str:
    route = chance.choice(topology.WORK)
    with records.channel_to(system.stack.env) as channel:
        channel.queue_unbind(route.queue, route.exchange, route.key)
    return f"unbind {route.queue}"


def repeat_records(system: Deployment, chance: Random) -> str:
    return f"repeat {records.repeat(system.stack.env, chance):,} records"


def reorder_records(system: Deployment, chance: Random) -> str:
    return f"delay and reorder {records.reorder(system.stack.env, chance):,} records"


def disturb_provider(outage: Outage, endpoint: str | None, system: Deployment, chance: Random) -> str:
    """An outage of one endpoint goes on until some calls have met it, since they may come late in a round."""
    assert system.stand_in is not None
    api = system.stand_in.api

    def calls() -> int:
        return sum(count for (called, _), count in api.calls.copy().items() if called == endpoint)

    api.outage, api.outage_at = outage, endpoint
    before = calls()
    time.sleep(OUTAGE_SECONDS)
    _wait_for(lambda: not endpoint or calls() >= before + CALLS_IN_AN_OUTAGE)
    api.outage = api.outage_at = None
    met = f", {calls() - before} times {endpoint}" if endpoint else ""
    if outage == Outage.FAILING_LATE:
        time.sleep(LATE_SECONDS)
        api.catch_up()
    return f"the provider: {outage.replace('_', ' ')}{met}"


def fail_refunds_unseen(system: Deployment, chance: Random) -> str:
    """Payments sees refunds at the provider succeed and then fail, and cannot tell orders. The shop must refund."""
    assert system.stand_in is not None
    account, env = system.stand_in.account, system.stack.env

    def paid() -> list[Visit]:
        order_sns = {order_sn for (order_sn,) in read(env, "orders", READ_PAID)}
        done = (visit for visit in system.visits if visit.over and visit.buyer.habit is Habit.PAYS)
        return [visit for visit in done if visit.order_sn in order_sns][:UNSEEN_REFUNDS]

    def have_all(status: str) -> bool:
        stored = read(env, "payments", f"SELECT provider_ref FROM refund WHERE status = '{status}'")
        return {ref for (ref,) in stored} >= {*refunds}

    _wait_for(paid)
    chosen, payments = paid(), payments_by_order(system.stand_in)
    system.servers.broker.kill()
    for visit in chosen:
        visit.buyer, visit.may_end = visit.buyer._replace(habit=Habit.REFUNDED_AT_THE_PROVIDER), {"refunded"}
    refunds = [account.refund(payments[visit.order_sn])["id"] for visit in chosen]
    _wait_for(lambda: have_all("succeeded"))
    for refund in refunds:
        account.update_refund(refund, "failed")
    _wait_for(lambda: have_all("failed"))
    system.servers.broker.start()
    return f"{len(refunds)} refunds at the provider fail while RabbitMQ is away"


def _wait_for(condition: Callable[[], object]) -> None:
    latest = time.monotonic() + LONGEST_OUTAGE_SECONDS
    while not condition() and time.monotonic() < latest:
        time.sleep(0.2)


def cut_broker_link(system: Deployment, chance: Random) -> str:
    assert system.broker_link is not None
    return cut_link(system.broker_link, "RabbitMQ", chance)


def cut_link(link: Proxy, name: str, chance: Random) -> str:
    """What was under way either arrives late or is lost."""
    direction, seconds = chance.choice(list(DIRECTIONS)), chance.randint(2, 8)
    mend: Callable[[], None] = chance.choice([link.resume, link.cut])
    link.silence(to_server=DIRECTIONS[direction][0], to_client=DIRECTIONS[direction][1])
    time.sleep(seconds)
    mend()
    return f"cut the link {direction} {name} for {seconds} s"
