"""Saying in words what is wrong: first the causes, then what buyers feel of them.

No text here holds anything that a user wrote, since alerts carry it into chat rooms that read markup.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from django.conf import settings

from common.messaging.outbox.models import MAX_TRIES
from common.protocol import topology
from operations.display import printable
from operations.monitoring import periodic
from operations.monitoring.facts import BrokerFacts, Facts, OrdersFacts, Problem, ServiceFacts, Waiting
from operations.monitoring.periodic import STALL_SECONDS
from operations.monitoring.wording import ago, counted, duration
from orders.outbox import SCAN_TASK, outbox

SERVERS = {"orders": "the orders database", "payments": "the payments database", "broker": "the broker"}
TALLY_LAG_SECONDS = 1.5
WEBHOOK_LATE_SECONDS = 120


class Stage(NamedTuple):
    """The consumer of a work queue."""

    role: str
    service: str  # Whose database it writes to.
    tally: str = ""
    work: str = ""


STAGES = {
    topology.OUTBOX.queue: Stage("outbox worker", "orders"),
    topology.UPKEEP.queue: Stage("orders worker", "orders"),
    topology.RESULT.queue: Stage("orders worker", "orders", "settle", "settling"),
    topology.CLOSE.queue: Stage("orders worker", "orders", "close", "closing"),
    topology.PAY.queue: Stage("payments worker", "payments", "charge", "charging"),
    topology.REVERSE.queue: Stage("payments worker", "payments", "reverse", "reversing"),
    topology.REFUND.queue: Stage("payments worker", "payments", "refund", "refunding"),
}


def problems_in(facts: Facts) -> list[Problem]:
    return [Problem(name=name, text=text) for name, text in (*_causes(facts), *_symptoms(facts))]


def notes_on(facts: Facts) -> Iterator[str]:
    for name, service in facts.services.items():
        if service.replication.standbys and not service.replication.synchronous:
            standbys = counted(service.replication.standbys, "standby", "standbys")
            yield (
                f"The {name} database has {standbys} but waits for none, so a failover can lose "
                f"{'accepted orders' if name == 'orders' else 'payments'}. See docs/high-availability.md."
            )
    if facts.provider and facts.provider.test_keys:
        yield "The payment provider's keys are test keys: no real money moves."
    if facts.provider and facts.provider.note:
        yield facts.provider.note


def _causes(facts: Facts) -> Iterator[tuple[str, str]]:
    """A cause is not named where a deeper one explains it: a worker whose database fails stops consuming."""
    for server, error in facts.unreachable.items():
        yield f"{server}_unreachable", f"{SERVERS[server]} is unreachable: {error}"
    services, out_of_order = facts.services, set(facts.unreachable)
    for name, service in services.items():
        if service.unwritable:
            out_of_order.add(name)
            yield f"{name}_unwritable", service.unwritable
        elif service.replication.stalled:
            out_of_order.add(name)
            text = f"replication of the {name} database has stalled: every commit waits for a synchronous standby"
            yield f"{name}_replication", f"{text}; bring one back, since no restart will help"
    explained = {queue for queue, stage in STAGES.items() if stage.service in out_of_order}
    for queue, stage in STAGES.items():
        if queue not in explained and _idle(services.get(stage.service), f"{stage.tally}.retried") < STALL_SECONDS:
            explained.add(queue)
            yield "failing", f"{stage.work} fails and is being retried; the {stage.role}'s log says why"
    calls_wait = facts.provider and (facts.provider.cause or any(facts.provider.waiting.values()))
    if facts.provider and facts.provider.cause and "payments" not in out_of_order:
        yield "provider", printable(facts.provider.cause)
    if facts.broker:
        yield from _broker_causes(facts.broker, explained)
    if orders := facts.orders:
        if orders.switched_off:
            yield "switched_off", f"switched off under Periodic tasks: {'; '.join(orders.switched_off.values())}"
        if slowed_down := "; ".join(periodic.slowed_down(orders)):
            yield "slowed_down", f"slowed down under Periodic tasks: {slowed_down}"
        if orders.unsent.failing and _idle(orders, "send.failed") < settings.REPLY_TIMEOUT_SECONDS + STALL_SECONDS:
            some = counted(orders.unsent.failing, "message", "messages")
            yield "failing", f"the outbox worker cannot send {some}: {orders.unsent.failing_error}"
        if facts.broker and not facts.broker.alarm:
            consumed = {name for name, queue in facts.broker.queues.items() if queue and queue.consumers} - explained
            yield from _stalled_ticks(orders, consumed)
            if not calls_wait:
                yield from _stalled_worker(orders, facts.payments, consumed)


def _broker_causes(broker: BrokerFacts, explained: set[str]) -> Iterator[tuple[str, str]]:
    if broker.alarm:
        yield "broker_alarm", "the broker has raised a memory or disk alarm and blocks all publishing"
    reversals = broker.queues.get(topology.REVERSE.queue)
    for name, queue in broker.queues.items():
        if queue is None:
            yield "queue_missing", f"{name} does not exist; `seckill setup` declares it"
        elif name in STAGES.keys() - explained and not queue.consumers:
            waiting = f", where {counted(queue.ready, 'message waits', 'messages wait')}" if queue.ready else ""
            if name != topology.REFUND.queue:
                yield "no_consumer", f"nothing consumes {name}{waiting}; start the {STAGES[name].role}"
            elif waiting and reversals and reversals.consumers:  # A shop's own service need not know this queue.
                yield "no_consumer", f"nothing consumes {name}{waiting}; no payment service makes partial refunds"


def _stalled_ticks(orders: OrdersFacts, consumed: set[str]) -> Iterator[tuple[str, str]]:
    if periodic.have_stalled(orders):
        if topology.UPKEEP.queue in consumed:
            last = ago(orders.of("sweep").idle_seconds)
            text = f"periodic tasks are not running (last: {last}): beat is down, or the orders worker is frozen"
            yield "ticks_stalled", text
        return
    if topology.UPKEEP.queue in consumed and (overdue := "; ".join(periodic.overdue(orders))):
        yield "task_overdue", f"overdue under Periodic tasks: {overdue}"
    if topology.OUTBOX.queue in consumed and periodic.is_late(orders, SCAN_TASK, "send"):
        last = ago(orders.of("send").idle_seconds)
        yield "outbox_stalled", f"the outbox worker is connected but does not scan (last: {last}); it may be frozen"


def _stalled_worker(
    orders: OrdersFacts, payments: ServiceFacts | None, consumed: set[str]
) -> Iterator[tuple[str, str]]:
    """Which of the two consumers on a late request's way is connected, and yet finishes no batch."""
    kind = outbox.kinds.get(orders.unanswered.oldest_type or "")
    if not kind or (orders.unanswered.oldest_seconds or 0) < max(STALL_SECONDS, settings.REPLY_TIMEOUT_SECONDS):
        return
    asked, answered = kind.route_of().queue, topology.RESULT.queue
    if not {asked, answered} <= consumed:
        return
    deciding, settling = _idle(payments, STAGES[asked].tally), _idle(orders, "settle")
    if settling >= STALL_SECONDS and deciding + TALLY_LAG_SECONDS < settling:
        yield "worker_stalled", _frozen("the orders worker", answered, settling)
    elif deciding == math.inf:  # No payments worker of ours has been seen at work.
        if settling >= STALL_SECONDS:
            yield "worker_stalled", _frozen("the payments worker, or your own payment service,", asked, settling)
    elif deciding >= STALL_SECONDS and (
        settling >= STALL_SECONDS or min(_idle(payments, "charge"), _idle(payments, "reverse")) < STALL_SECONDS
    ):
        yield "worker_stalled", _frozen("the payments worker", asked, deciding)


def _frozen(who: str, queue: str, idle_seconds: float) -> str:
    last = ago(None if idle_seconds == math.inf else idle_seconds)
    return f"{who} is connected to {queue} but finishes nothing (last: {last}); it may be frozen"


def _symptoms(facts: Facts) -> Iterator[tuple[str, str]]:
    if orders := facts.orders:
        if _is_late(orders.unsent):
            error = f"; last error: {orders.unsent.oldest_error}" if orders.unsent.oldest_error else ""
            yield "backlog", _late(orders.unsent, "message is unsent", "messages are unsent") + error
        if _is_late(orders.unanswered):
            yield "overdue_replies", _late(orders.unanswered, "request awaits a reply", "requests await a reply")
        if count := orders.messages["needs_attention"]:
            some = counted(count, "message needs", "messages need")
            yield "needs_attention", f"{some} attention: no reply after {MAX_TRIES} resends"
        if orders.audit and orders.audit.finding_count:
            found = counted(orders.audit.finding_count, "discrepancy", "discrepancies")
            yield "audit_failed", f"the audit found {found} ({ago(orders.audit.age_seconds)}); run `seckill audit`"
        if orders.failed_refunds:
            yield "refund_failed", f"{counted(orders.failed_refunds, 'refund has', 'refunds have')} failed"
        if orders.undrawn:
            yield "draw_late", _late_draws(orders)
        if (orders.webhooks.oldest_seconds or 0) > WEBHOOK_LATE_SECONDS:
            some = counted(orders.webhooks.waiting, "event waits", "events wait")
            error = f" ({printable(orders.webhooks.last_error)})" if orders.webhooks.last_error else ""
            age = duration(orders.webhooks.oldest_seconds)
            yield "events_undelivered", f"{some} for the webhook, the oldest for {age}{error}"
        if orders.webhook_error:
            yield "webhook_failing", f"alerts are not reaching the webhook: {orders.webhook_error}"
    for name, service in facts.services.items():
        if service.dead_letters:
            letters = counted(service.dead_letters, "open dead letter", "open dead letters")
            yield f"{name}_dead_letters", f"the {name} service has {letters}"
        if (connected := service.replication.standbys) < service.expected_standbys:
            expected = counted(service.expected_standbys, "standby", "standbys")
            text = f"the {name} database has {connected} of its {expected}"
            yield f"{name}_standby_missing", f"{text}; a failover to one that is away would lose the newest commits"


def _late_draws(orders: OrdersFacts) -> str:
    items = {
        "a raffle has started but is not drawn": [id for id in orders.undrawn if id not in orders.without_beacon],
        "a raffle's draw waits for its beacon from SECKILL_DRAND_URL": orders.without_beacon,
    }
    return "; ".join(f"{text} (item {', '.join(map(str, ids))})" for text, ids in items.items() if ids)


def _idle(service: ServiceFacts | None, tally: str) -> float:
    """Seconds since the tally last rose."""
    idle = service.of(tally).idle_seconds if service else None
    return math.inf if idle is None else idle


def _is_late(waiting: Waiting) -> bool:
    return bool((waiting.oldest_seconds or 0) > settings.REPLY_TIMEOUT_SECONDS)


def _late(waiting: Waiting, one: str, several: str) -> str:
    oldest = f"the oldest for {duration(waiting.oldest_seconds)} (order {waiting.oldest_order_sn})"
    return f"{counted(waiting.count, one, several, or_more=waiting.capped)}, {oldest}"
