from typing import Any

from django.core.management import CommandError, CommandParser
from pydantic import TypeAdapter, ValidationError

from common.databases import ORDERS, PAYMENTS
from common.startup.commands import SeckillCommand
from common.startup.requirements import require
from common.values import UserIdText, explain
from operations.erasing.erasure import erase_user


class Command(SeckillCommand):
    help = "Erase a buyer's id, name and addresses in both databases. It cannot be undone, and is safe to repeat."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("user_id", metavar="ID")
        parser.add_argument("--orders-only", action="store_true", help="for a shop with a payment service of its own")

    def handle(self, *args: Any, user_id: str, orders_only: bool, **options: Any) -> None:
        try:
            TypeAdapter(UserIdText).validate_python(user_id)
        except ValidationError as error:
            raise CommandError(f"That is no user id: {explain(error)}.") from None
        require("An erasure", databases=(ORDERS,) if orders_only else (ORDERS, PAYMENTS))
        counts = erase_user(user_id, orders_only=orders_only)
        # Neither the id nor its pseudonym is printed: a log that kept the two would undo the erasure.
        erased = ", ".join(f"{kind} ({count})" for kind, count in counts.items())
        self.stdout.write(f"Erased from: {erased}." if counts else "Nothing is stored under that id.")
