"""The rows that the dashboard and `seckill status` both show."""

from typing import NamedTuple

from common.messaging.outbox.models import FINISHED
from operations.monitoring.facts import OrdersFacts, Status
from operations.monitoring.wording import NOTHING, ago, counted, duration, how_many, number
from orders.models import MessageStatus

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
    settling, audit = orders.settling, orders.audit
    payments_letters = status.payments.dead_letters if status.payments else None
    letters = orders.dead_letters + (payments_letters or 0)
    return [
        Figure("Accepted / second", number(orders.accepted_per_second), f"{orders.accepted:,} in all"),
        Figure("Settled / second", number(orders.settled_per_second), f"{orders.settled:,} in all"),
        Figure(
            "Time to settle",
            duration(settling.median_seconds) if settling else NOTHING,
            f"95% within {duration(settling.p95_seconds)}" if settling else "no recent payment",
        ),
        *(
            Figure(label, duration(waiting.oldest_seconds), f"{how_many(waiting)} waiting", problem in problems)
            for label, waiting, problem in (
                ("Oldest unsent", orders.unsent, "backlog"),
                ("Oldest unanswered", orders.unanswered, "overdue_replies"),
            )
        ),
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
