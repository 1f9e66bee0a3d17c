"""Reading the results of a Celery pool's children, across a loss of the broker."""

from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from celery.concurrency import asynpool


class ResultHandler(asynpool.ResultHandler):
    """Takes up a result that was half read when the connection was lost.

    Celery then resets its event loop and drops the read. It would take the rest of that result for the start of the
    next, never understand that child again, and leave the worker connected but idle.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._half_read: WeakKeyDictionary[Any, Iterator[None]] = WeakKeyDictionary()

    def _recv_message(self, add_reader: Callable[..., None], fd: int, callback: Callable[..., None]) -> Iterator[None]:
        child = self.fileno_to_outq[fd]
        reading = self._half_read.pop(child, None) or super()._recv_message(add_reader, fd, callback)
        for _ in reading:
            self._half_read[child] = reading
            yield
            del self._half_read[child]


def install() -> None:
    """Before the pool starts."""
    asynpool.AsynPool.ResultHandler = ResultHandler
