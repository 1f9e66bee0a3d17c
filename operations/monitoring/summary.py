"""The rows that the dashboard and `seckill status` both show."""

from typing import NamedTuple

from common.messaging.outbox.models import FINISHED
from operations.display import labelled
from operations.monitoring.database_facts import SETTLING_SECONDS
from operations.monitoring.facts import Item, OrdersFacts, Settling, Status, Waiting
from operations.monitoring.wording import NOTHING, ago, counted, duration, how_many, number, refusals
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


def figures(status: Status) -> list[Figure]:
    if (orders := status.orders) is None:
        return []
    problems = {problem.name for problem in status.problems}
    audit = orders.audit
    payments_letters = status.payments.dead_letters if status.payments else None
    letters = orders.dead_letters + (payments_letters or 0)
    provider = status.provider
    accepted = counted(orders.accepted, "order", "orders")
    settled = counted(orders.settled, "payment or decline", "payments and declines")
    return [
        Figure("Accepted / second", number(orders.accepted_per_second), f"{accepted} ever, of all items"),
        Figure("Settled / second", number(orders.settled_per_second), f"{settled} ever"),
        _time_to_settle(orders.settling),
        *([Figure("At checkout", f"{orders.at_checkout:,}", "orders")] if orders.at_checkout or provider else []),
        *([_provider_queue(provider)] if provider and any(provider.waiting.values()) else []),
        *(
            _oldest(label, waiting, problem in problems)
            for label, waiting, problem in (
                ("Oldest unsent", orders.unsent, "backlog"),
                ("Oldest unanswered", orders.unanswered, "overdue_replies"),
            )
        ),
        *([_webhooks(orders, "events_undelivered" in problems)] if orders.webhooks.waiting else []),
        Figure(
            "Dead letters",
            f"{letters:,}",
            "open in orders alone" if payments_letters is None else f"open, {payments_letters:,} of them in payments",
            letters > 0,
        ),
        Figure(
            "Audit",
            NOTHING if not audit else counted(audit.finding_count, "fault", "faults") if audit.finding_count else "OK",
            ago(audit.age_seconds) + ("" if audit.complete else ", orders only") if audit else "not run yet",
            "audit_failed" in problems,
        ),
    ]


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


def _oldest(label: str, waiting: Waiting, bad: bool) -> Figure:
    note = counted(how_many(waiting), "message waits", "messages wait")
    return Figure(label, duration(waiting.oldest_seconds), note, bad)


def _provider_queue(provider: ProviderFacts) -> Figure:
    calls = counted(sum(provider.waiting.values()), "call waits", "calls wait")
    return Figure("Provider's queue will take", duration(provider.queue_seconds), f"{calls} for its rate limit")


def _webhooks(orders: OrdersFacts, bad: bool) -> Figure:
    note = counted(orders.webhooks.waiting, "event waits", "events wait")
    return Figure("Oldest webhook", duration(orders.webhooks.oldest_seconds), note, bad)


def demand(item: Item) -> list[str]:
    sold_out = [f"first sold out {labelled(item.sold_out_at)}"] if item.sold_out_at else []
    return sold_out + [f"refused: {refusals(item.refusals)}"] * bool(item.refusals)


def roles(status: Status) -> list[Role]:
    rows = []
    for name, job, service, tallies in ROLES:
        if facts := getattr(status, service):
            idle = [facts.of(tally).idle_seconds for tally in tallies]
            rows.append(Role(name, job, ago(min((each for each in idle if each is not None), default=None))))
        else:
            rows.append(Role(name, job, "unknown"))
    return rows


def messages(orders: OrdersFacts) -> list[MessageCount]:
    statuses = {MessageStatus[name.upper()]: count for name, count in orders.messages.items()}
    return [MessageCount(str(s.label), s.value, count, s in FINISHED) for s, count in statuses.items()]
