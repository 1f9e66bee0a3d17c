"""What the commands share."""

from argparse import ArgumentTypeError
from collections.abc import Callable

from django.core.management import BaseCommand


class SeckillCommand(BaseCommand):
    requires_system_checks = []  # They would load the whole admin.

    def say(self, text: str) -> None:
        """At once, also into a pipe."""
        self.stdout.write(text)
        self.stdout.flush()


def whole_number(lowest: int, highest: int) -> Callable[[str], int]:
    """An argument's type, so that a number out of range is refused before anything starts."""

    def parse(text: str) -> int:
        if not (text.isdecimal() and lowest <= int(text) <= highest):
            raise ArgumentTypeError(f"must be a whole number from {lowest} to {highest}")
        return int(text)

    return parse


port_number = whole_number(1, 65_535)
