"""Saying in words what is wrong: first the causes, then what buyers feel of them.

No text here holds anything that a user wrote, since alerts carry it into chat rooms that read markup.
"""

from collections.abc import Iterator

from django.conf import settings

from common.messaging.outbox.models import MAX_TRIES
from common.messaging.routes import Route
from common.protocol import topology
from operations.monitoring.facts import BrokerFacts, Facts, OrdersFacts, Problem, ServiceFacts, Waiting
from operations.monitoring.wording import ago, counted, duration, how_many

STALL_SECONDS = 10  # Beat ticks every second, and tallies are written every second.

SERVERS = {"orders": "the orders database", "payments": "the payments database", "broker": "the broker"}
_FAILURES = {
    "send.failed": "the broker is not confirming messages",
    "charge.retried": "charging fails and is being retried",
    "reverse.retried": "reversing fails and is being retried",
    "settle.retried": "settling fails and is being retried",
    "close.retried": "closing fails and is being retried",
}


def problems_in(facts: Facts) -> list[Problem]:
    return [Problem(name=name, text=text) for name, text in (*_causes(facts), *_symptoms(facts))]


def ticks_have_stalled(orders: OrdersFacts) -> bool:
    return not any(_is_recent(orders, tally) for tally in ("compensate", "sweep"))


def _causes(facts: Facts) -> Iterator[tuple[str, str]]:
    for server, error in facts.unreachable.items():
        yield f"{server}_unreachable", f"{SERVERS[server]} is unreachable: {error}"
    if facts.broker:
        yield from _broker_causes(facts.broker)
    if facts.orders and facts.broker and not facts.broker.alarm:
        yield from _stalls(facts.orders, facts.broker)
    for tally, text in _FAILURES.items():
        if any(service and _is_recent(service, tally) for service in (facts.orders, facts.payments)):
            yield "failing", f"{text}; the worker's log says why"


def _broker_causes(broker: BrokerFacts) -> Iterator[tuple[str, str]]:
    if broker.alarm:
        yield "broker_alarm", "the broker has raised a memory or disk alarm and blocks all publishing"
    consumed = {route.queue for route in topology.WORK}
    for name, queue in broker.queues.items():
        if queue is None:
            yield "queue_missing", f"{name} does not exist; `seckill setup` declares it"
        elif name in consumed and not queue.consumers:
            waiting = f", where {counted(queue.ready, 'message waits', 'messages wait')}" if queue.ready else ""
            yield "no_consumer", f"nothing consumes {name}{waiting}"


def _stalls(orders: OrdersFacts, broker: BrokerFacts) -> Iterator[tuple[str, str]]:
    """Only those that a missing consumer does not explain already."""

    def is_consumed(route: Route) -> bool:
        queue = broker.queues[route.queue]
        return bool(queue and queue.consumers)

    if ticks_have_stalled(orders):
        if is_consumed(topology.UPKEEP):
            last = ago(orders.of("sweep").idle_seconds)
            yield "ticks_stalled", f"periodic tasks are not running (last: {last}); is beat up?"
    elif is_consumed(topology.OUTBOX) and not _is_recent(orders, "send"):
        yield "outbox_stalled", f"the outbox is not being scanned (last: {ago(orders.of('send').idle_seconds)})"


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
        if orders.webhook_error:
            yield "webhook_failing", f"alerts are not reaching the webhook: {orders.webhook_error}"
    for name, service in (("orders", facts.orders), ("payments", facts.payments)):
        if service and service.dead_letters:
            letters = counted(service.dead_letters, "open dead letter", "open dead letters")
            yield f"{name}_dead_letters", f"the {name} service has {letters}"


def _is_recent(service: ServiceFacts, tally: str) -> bool:
    idle = service.of(tally).idle_seconds
    return idle is not None and idle < STALL_SECONDS


def _is_late(waiting: Waiting) -> bool:
    return bool((waiting.oldest_seconds or 0) > settings.REPLY_TIMEOUT_SECONDS)


def _late(waiting: Waiting, one: str, several: str) -> str:
    oldest = f"the oldest for {duration(waiting.oldest_seconds)} (order {waiting.oldest_order_sn})"
    return f"{counted(how_many(waiting), one, several)}, {oldest}"
