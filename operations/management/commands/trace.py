import json
import re
from collections.abc import Iterator
from typing import Any

from django.core.management import CommandError, CommandParser
from django.utils import timezone

from common.databases import ORDERS
from common.startup.commands import SeckillCommand
from common.startup.requirements import require
from common.values import UUID_PATTERN
from operations.display import printable
from operations.timeline import Timeline, trace


class Command(SeckillCommand):
    help = "Tell one order's history across both services, and what it is waiting for."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("order_sn", metavar="ORDER_SN")
        parser.add_argument("--json", action="store_true", dest="as_json")

    def handle(self, *args: Any, order_sn: str, as_json: bool, **options: Any) -> None:
        order_sn = order_sn.strip().lower()
        if not re.fullmatch(UUID_PATTERN, order_sn):
            raise CommandError(f"{order_sn[:80]!r} is not an order number, which is a UUID.")
        require("Tracing", databases=(ORDERS,))
        timeline = trace(order_sn)
        if timeline.events:  # A dead letter or a charge may name an order that does not exist.
            lines = map(printable, _lines(timeline))
            self.stdout.write(json.dumps(_document(timeline), indent=2) if as_json else "\n".join(lines))
        if timeline.status is None:
            raise CommandError(f"There is no order {order_sn}.")


def _lines(timeline: Timeline) -> Iterator[str]:
    yield f"Order {timeline.order_sn} (times in {timezone.get_current_timezone_name()})"
    yield from (f"{event.time}  {event.source:<8}  {event.what:<13}  {event.detail}" for event in timeline.events)
    yield timeline.outcome
    yield from (f"Waiting for: {step}" for step in timeline.waiting_for)
    yield from (f"Not seen: {gap}" for gap in timeline.not_seen)


def _document(timeline: Timeline) -> dict[str, Any]:
    return {
        "orderSn": timeline.order_sn,
        "status": timeline.status,
        "outcome": timeline.outcome,
        "waitingFor": timeline.waiting_for,
        "events": [event._asdict() | {"at": event.at.isoformat()} for event in timeline.events],
        "notSeen": timeline.not_seen,
    }
