"""One order's history across both services, told from the rows that they keep anyway."""

from dataclasses import dataclass

from operations.timeline import events, outcome
from operations.timeline.events import TimelineEvent
from operations.timeline.facts import Facts, gather


@dataclass(frozen=True)
class Timeline:
    order_sn: str
    status: str | None  # None if there is no such order, although other rows may name it.
    outcome: str
    waiting_for: list[str]
    events: list[TimelineEvent]
    not_seen: list[str]


def trace(order_sn: str) -> Timeline:
    return tell(gather(order_sn))


def tell(facts: Facts) -> Timeline:
    return Timeline(
        facts.order_sn,
        facts.order.get_status_display() if facts.order else None,
        outcome.in_words(facts),
        list(outcome.waiting_for(facts)),
        events.in_order(facts),
        list(outcome.not_seen(facts)),
    )
