import re
from argparse import ArgumentTypeError
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.core.management import CommandError, CommandParser

from common import limits
from common.databases import ORDERS
from common.messaging.outbox.models import FINISHED
from common.startup.commands import SeckillCommand, whole_number
from common.startup.requirements import require
from operations import replaying
from operations.replaying import SERVICES, Age, Selection
from orders.models import MessageStatus
from orders.outbox import outbox

STATUSES = {status.name.lower().replace("_", "-"): status.value for status in MessageStatus}
UNFINISHED = [name for name, value in STATUSES.items() if value not in FINISHED]
UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}

# Each way to choose, with the options that may narrow it. The filters alone choose messages.
AGE = {"older_than", "newer_than"}
FILTERS = {"status", "type", *AGE}
NARROWED_BY = {"message": set(), "order": set(), "dead_letter": {"service"}, "dead_letters": {"service", *AGE}}


def duration(text: str) -> timedelta:
    if not (match := re.fullmatch(r"([0-9]{1,5})([smhd])", text)):
        raise ArgumentTypeError("must be a whole number and a unit, such as 90s, 10m, 2h or 7d")
    return timedelta(**{UNITS[match[2]]: int(match[1])})


def order_number(text: str) -> str:
    return str(UUID(text))


class Command(SeckillCommand):
    help = "Send messages or dead letters again. Always safe to repeat: every receiver ignores a copy."

    def add_arguments(self, parser: CommandParser) -> None:
        many: dict[str, Any] = {"nargs": "+", "action": "extend"}
        ways = parser.add_mutually_exclusive_group()
        ways.add_argument("--message", metavar="ID", help="by number or by message_id", **many)
        ways.add_argument(
            "--order", type=order_number, metavar="ORDER_SN", help="its request and its open dead letters", **many
        )
        ways.add_argument(
            "--dead-letter", type=whole_number(1, limits.MAX_ID), metavar="ID", help="needs --service", **many
        )
        ways.add_argument("--dead-letters", action="store_true", default=None, help="all that are open")
        parser.add_argument("--service", choices=SERVICES, help="whose dead letters")
        parser.add_argument("--status", choices=STATUSES, help="messages in these states (all unfinished)", **many)
        parser.add_argument("--type", choices=list(outbox.kinds), help="messages of these types (all)", **many)
        parser.add_argument("--older-than", type=duration, metavar="AGE", help="such as 90s, 10m, 2h or 7d")
        parser.add_argument("--newer-than", type=duration, metavar="AGE")
        parser.add_argument("--dry-run", action="store_true", help="count what would be sent")

    def handle(self, *args: Any, **options: Any) -> None:
        selection = _select(_way_of_choosing(options), options)
        if selection.letters and not options["dry_run"]:
            require("Replaying dead letters", broker=True)
        for line in selection.describe() if options["dry_run"] else selection.replay():
            self.stdout.write(line)


def _way_of_choosing(options: dict[str, Any]) -> str | None:
    given = {name for name in (*NARROWED_BY, *FILTERS, "service") if options[name] is not None}
    if not given:
        raise CommandError("Say what to replay: --message, --order, --dead-letter, --dead-letters or --status.")
    way = next((name for name in NARROWED_BY if name in given), None)
    if stray := sorted(given - {way} - (NARROWED_BY[way] if way else FILTERS)):
        raise CommandError(f"--{stray[0]} does not go with {f'--{way}' if way else 'messages'}.".replace("_", "-"))
    if way == "dead_letter" and "service" not in given:
        raise CommandError("--dead-letter needs --service orders or --service payments: each numbers its own.")
    return way


def _select(way: str | None, options: dict[str, Any]) -> Selection:
    age, service = Age(options["older_than"], options["newer_than"]), options["service"]
    if way in ("dead_letter", "dead_letters"):
        require("Replaying dead letters", databases=(SERVICES[service][0],) if service else ())
        if way == "dead_letter":
            return replaying.letters_by_id(service, options["dead_letter"])
        return replaying.open_letters([service] if service else list(SERVICES), age.of("first_seen_at"))
    require("Replaying messages", databases=(ORDERS,))
    if way == "message":
        return replaying.messages_by_id(options["message"])
    if way == "order":
        return replaying.orders(options["order"])
    statuses = [STATUSES[name] for name in options["status"] or UNFINISHED]
    return replaying.messages_matching(statuses, options["type"] or list(outbox.kinds), age)
