"""Types for command-line numbers, so that one out of range is refused before anything starts."""

from argparse import ArgumentTypeError
from collections.abc import Callable


def whole_number(lowest: int, highest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and lowest <= int(text) <= highest):
            raise ArgumentTypeError(f"must be a whole number from {lowest} to {highest}")
        return int(text)

    return parse


port_number = whole_number(1, 65_535)
