"""Times, money and strangers' text, as operators see them."""

from datetime import datetime
from decimal import Decimal

from django.conf import settings
from django.utils import timezone


def clock(moment: datetime, timespec: str = "seconds") -> str:
    """In the shop's time zone, for a table whose heading names it."""
    return timezone.localtime(moment).replace(tzinfo=None).isoformat(" ", timespec)


def labelled(moment: datetime) -> str:
    """With the zone's abbreviation, which also tells apart the hour that repeats when summer time ends."""
    return f"{clock(moment)} {timezone.localtime(moment):%Z}"


def money(amount: Decimal, *, signed: bool = False) -> str:
    return f"{amount:{'+' * signed}.2f} {settings.CURRENCY or ''}".rstrip()


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """With control characters spelt out, so that a stranger's text cannot drive a terminal or hide."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
