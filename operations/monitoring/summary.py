"""The rows that the dashboard and `seckill status` both show."""

from typing import NamedTuple

from common.messaging.outbox.models import FINISHED
from operations.display import labelled
from operations.monitoring.database_facts import SETTLING_SECONDS
from operations.monitoring.facts import Item, OrdersFacts, Provider, Settling, Status
from operations.monitoring.wording import NOTHING, ago, counted, duration, how_many, number, refusals
from orders.models import MessageStatus
from payments.models import Call

# Each role, with the service that tallies its work and the tallies that show it at work.
ROLES = (
    ("Web", "takes orders", "orders", ("intake",)),
    ("Outbox worker", "scans and sends", "orders", ("send",)),
    ("Payments worker", "charges and reverses", "payments", ("charge", "reverse")),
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
    return [
        Figure("Accepted / second", number(orders.accepted_per_second), f"{orders.accepted:,} in all"),
        Figure("Settled / second", number(orders.settled_per_second), f"{orders.settled:,} in all"),
        _time_to_settle(orders.settling),
        *([_at_checkout(orders, status.provider)] if orders.at_checkout or status.provider else []),
        *(
            Figure(label, duration(waiting.oldest_seconds), f"{how_many(waiting)} waiting", problem in problems)
            for label, waiting, problem in (
                ("Oldest unsent", orders.unsent, "backlog"),
                ("Oldest unanswered", orders.unanswered, "overdue_replies"),
            )
        ),
        *([_webhooks(orders, "events_undelivered" in problems)] if orders.webhooks.waiting else []),
        Figure(
            "Dead letters",
            f"{letters:,}",
            "in orders alone" if payments_letters is None else f"{payments_letters:,} in payments",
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


def _at_checkout(orders: OrdersFacts, provider: Provider | None) -> Figure:
    unopened = provider.waiting.get(Call.OPEN, 0) if provider else 0
    return Figure("At checkout", f"{orders.at_checkout:,}", f"{unopened:,} more await a page" if unopened else "buyers")


def _webhooks(orders: OrdersFacts, bad: bool) -> Figure:
    return Figure(
        "Oldest webhook", duration(orders.webhooks.oldest_seconds), f"{orders.webhooks.waiting:,} waiting", bad
    )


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
