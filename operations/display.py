"""Times and strangers' text, as operators see them."""

from datetime import UTC, datetime


def clock(moment: datetime, timespec: str = "seconds") -> str:
    """A time as operators see it, in UTC."""
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(" ", timespec)


def printable(text: str) -> str:
    """With control characters spelt out, so that a stranger's text cannot drive a terminal or hide."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
