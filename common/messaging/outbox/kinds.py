"""All that the outbox needs to know about one kind of message."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from common.messaging.routes import QueueRoute


class Ordering(Enum):
    """Which later messages with the same key wait until this one has first been sent."""

    BEFORE_ALL = auto()
    FIRST = auto()  # As BEFORE_ALL. Number 1 is its key's first message, which spares it the look for an earlier one.
    OWN_KIND = auto()  # For a queue that may fill up without harm to the other kinds.
    NONE = auto()  # Nor does it wait for any, so that one key's many messages leave together.


@dataclass(frozen=True)
class MessageKind:
    name: str  # Stored in `business_type`: at most 10 characters.
    route: QueueRoute | Callable[[str], QueueRoute]  # A function is given the record's JSON, and may raise LookupError.
    reply: QueueRoute | None = None  # If set, a row stays open and is resent until `Outbox.finish` is called for it.
    ordering: Ordering = Ordering.BEFORE_ALL
    # For rows that stand for many records: the JSON of those still wanted, by row id.
    unpack: Callable[[Sequence[int]], Mapping[int, Sequence[str]]] | None = None

    def __str__(self) -> str:
        return self.name

    def route_of(self, record: str = "") -> QueueRoute:
        return self.route if isinstance(self.route, QueueRoute) else self.route(record)

    @property
    def answered_mark(self) -> str:
        """The mark that says when the latest-sent answered request on its route was sent."""
        return f"answered.{self.route_of().key.rpartition('.')[2]}"
