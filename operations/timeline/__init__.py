"""One order's history across both services, told from the rows that they keep anyway."""

from dataclasses import dataclass

from operations.timeline import events, standing
from operations.timeline.events import Event
from operations.timeline.facts import gather


@dataclass(frozen=True)
class Timeline:
    order_sn: str
    status: str | None  # None if there is no such order, although other rows may name it.
    outcome: str
    waiting_for: list[str]
    events: list[Event]
    not_seen: list[str]


def trace(order_sn: str) -> Timeline:
    facts = gather(order_sn)
    return Timeline(
        order_sn,
        facts.order.get_status_display() if facts.order else None,
        standing.outcome(facts),
        list(standing.waiting_for(facts)),
        events.in_order(facts),
        list(standing.not_seen(facts)),
    )
