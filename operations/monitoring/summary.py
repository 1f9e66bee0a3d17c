"""The rows that the dashboard and `seckill status` both show."""

from collections.abc import Iterator
from typing import NamedTuple

from common.messaging.outbox.models import FINISHED
from operations.display import labelled
from operations.monitoring.database_facts import SETTLING_SECONDS
from operations.monitoring.facts import Audit, Item, OrdersFacts, Settling, Status
from operations.monitoring.wording import NOTHING, ago, counted, duration, number, refusals
from orders.models import MessageStatus
from payments.cards.facts import ProviderFacts

# Each role, with the service that tallies its work and the tallies that show it at work.
ROLES = (
    ("Web", "takes orders", "orders", ("intake",)),
    ("Outbox worker", "scans and sends", "orders", ("send",)),
    ("Payments worker", "charges and refunds", "payments", ("charge", "reverse", "refund")),
    ("Orders worker", "settles and closes", "orders", ("settle", "close")),
    ("Beat", "resends and sweeps", "orders", ("compensate", "sweep")),
)


class Figure(NamedTuple):
    label: str
    value: str
    note: str
    bad: bool = False
    stale: bool = False


class Role(NamedTuple):
    name: str
    job: str
    last_worked: str


class MessageCount(NamedTuple):
    label: str
    status: int
    messages: int
    finished: bool


def figures(status: Status) -> Iterator[Figure]:
    if (orders := status.orders) is None:
        return
    problems = {problem.name for problem in status.problems}
    accepted = counted(orders.accepted, "order", "orders")
    yield Figure("Accepted / second", number(orders.accepted_per_second), f"{accepted} ever, of all items")
    settled = counted(orders.settled, "payment or decline", "payments and declines")
    yield Figure("Settled / second", number(orders.settled_per_second), f"{settled} ever")
    yield _time_to_settle(orders.settling)
    if orders.at_checkout or status.provider:
        yield Figure("At checkout", f"{orders.at_checkout:,}", "orders")
    if status.provider and any(status.provider.waiting.values()):
        yield _provider_queue(status.provider)
    for label, waiting, problem in (
        ("Oldest unsent", orders.unsent, "backlog"),
        ("Oldest unanswered", orders.unanswered, "overdue_replies"),
    ):
        note = counted(waiting.count, "message waits", "messages wait", or_more=waiting.capped)
        yield Figure(label, duration(waiting.oldest_seconds), note, problem in problems)
    if orders.webhooks.waiting:
        note = counted(orders.webhooks.waiting, "event waits", "events wait")
        yield Figure("Oldest webhook", duration(orders.webhooks.oldest_seconds), note, "events_undelivered" in problems)
    letters = sum(service.dead_letters for service in status.services.values())
    note = f"open, {status.payments.dead_letters:,} of them in payments" if status.payments else "open in orders alone"
    yield Figure("Dead letters", f"{letters:,}", note, letters > 0)
    yield _audit(orders.audit)


def _time_to_settle(settling: Settling | None) -> Figure:
    if settling is None:
        return Figure("Time to settle", NOTHING, "no recent payment")
    stale = settling.age_seconds > SETTLING_SECONDS
    return Figure(
        "Time to pay" if settling.with_checkout else "Time to settle",
        duration(settling.median_seconds),
        f"stale: last paid {ago(settling.age_seconds)}" if stale else f"95% within {duration(settling.p95_seconds)}",
        stale=stale,
    )


def _provider_queue(provider: ProviderFacts) -> Figure:
    calls = counted(sum(provider.waiting.values()), "call waits", "calls wait")
    return Figure("Provider's queue will take", duration(provider.queue_seconds), f"{calls} for its rate limit")


def _audit(audit: Audit | None) -> Figure:
    if audit is None:
        return Figure("Audit", NOTHING, "not run yet")
    verdict = counted(audit.finding_count, "fault", "faults") if audit.finding_count else "OK"
    note = ago(audit.age_seconds) + ("" if audit.complete else ", orders only")
    return Figure("Audit", verdict, note, audit.finding_count > 0)


def demand(item: Item) -> list[str]:
    sold_out = [f"first sold out {labelled(item.sold_out_at)}"] if item.sold_out_at else []
    return sold_out + [f"refused: {refusals(item.refusals)}"] * bool(item.refusals)


def roles(status: Status) -> Iterator[Role]:
    for name, job, service, tallies in ROLES:
        if facts := status.services.get(service):
            idle = [facts.of(tally).idle_seconds for tally in tallies]
            yield Role(name, job, ago(min((each for each in idle if each is not None), default=None)))
        else:
            yield Role(name, job, "unknown")


def messages(orders: OrdersFacts) -> list[MessageCount]:
    statuses = {MessageStatus[name.upper()]: count for name, count in orders.messages.items()}
    return [MessageCount(str(s.label), s.value, count, s in FINISHED) for s, count in statuses.items()]
