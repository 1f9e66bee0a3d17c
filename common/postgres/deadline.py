"""How long this process waits for one answer from a database."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

COMMAND_SECONDS = 3600.0  # A migration or an audit may rightly take long.
ROLE_SECONDS = 12.0  # Just above the statement timeout of a transaction, so that the server speaks first.

_process_seconds = COMMAND_SECONDS
_override: ContextVar[float | None] = ContextVar("answer_deadline", default=None)


def current_deadline() -> float:
    return _override.get() or _process_seconds


def use_role_deadline() -> None:
    """Call when a web, worker or beat process starts."""
    global _process_seconds
    _process_seconds = ROLE_SECONDS


@contextmanager
def answer_deadline(seconds: float) -> Iterator[None]:
    token = _override.set(seconds)
    try:
        yield
    finally:
        _override.reset(token)
