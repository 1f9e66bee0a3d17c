"""Blocking work, off the event loop."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from django.db import close_old_connections

from common.databases import UNAVAILABLE
from common.refusals import Refusal
from common.web import problems

logger = logging.getLogger(__name__)

A = TypeVarTuple("A")
R = TypeVar("R")


class Threads:
    """A pool for one kind of caller, so that a crowd of another kind cannot fill it. Past its backlog, 503."""

    def __init__(self, name: str, count: int, backlog: int) -> None:
        self._pool = ThreadPoolExecutor(count, thread_name_prefix=name)
        self._room = count + backlog

    async def run(self, work: Callable[[*A], R], *arguments: *A) -> R:
        """Any failure is raised as a Refusal."""
        if not self._room:
            raise problems.overloaded()
        self._room -= 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, lambda: _refusing(work, *arguments))
        finally:
            self._room += 1


def refusal_for(error: Exception, requests: int = 1) -> Refusal:
    """Call on the thread that failed, whose broken connections this closes."""
    close_old_connections()
    if isinstance(error, UNAVAILABLE):
        logger.warning("%d requests get 503: %s", requests, error)
        return problems.unavailable()
    logger.error("%d requests failed", requests, exc_info=error)
    return problems.internal_error()


def _refusing(work: Callable[[*A], R], *arguments: *A) -> R:
    try:
        return work(*arguments)
    except Refusal:
        raise
    except Exception as error:
        raise refusal_for(error) from None


SHOP_THREADS = Threads("shop", count=3, backlog=2000)  # Only for calls with the service key.
