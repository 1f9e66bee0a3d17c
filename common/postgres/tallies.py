"""Running totals of the work done, kept in each service's database so that they add up over all processes.

Counting costs the sale a dictionary update; a thread writes the totals once a second. A killed process
loses its last second, so tallies describe the sale and never decide stock or money.
"""

import atexit
import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from django.db import Error, connections, models

from common.databases import StandbyWait, as_json, query, transactional

logger = logging.getLogger(__name__)

FLUSH_SECONDS = 1.0

ADD_TO_TOTALS = """
    INSERT INTO tally (name, count, calls, seconds, last_at)
    SELECT name, count, calls, seconds, now()
    FROM jsonb_to_recordset(%(rows)s) AS r(name text, count bigint, calls bigint, seconds float8)
    ORDER BY name
    ON CONFLICT (name) DO UPDATE SET
        count = tally.count + excluded.count, calls = tally.calls + excluded.calls,
        seconds = tally.seconds + excluded.seconds, last_at = greatest(tally.last_at, excluded.last_at)
"""


class AbstractTally(models.Model):
    name = models.CharField(primary_key=True, max_length=100)
    count = models.BigIntegerField(help_text="Orders, records or messages.")
    calls = models.BigIntegerField(help_text="Batches.")
    seconds = models.FloatField(help_text="Time spent on those batches.")
    last_at = models.DateTimeField()

    class Meta:
        abstract = True
        db_table = "tally"


@dataclass(slots=True)
class Increase:
    name: str
    count: int = 0
    calls: int = 0
    seconds: float = 0.0


class Tallies:
    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)
        atexit.register(self.flush)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._unwritten: dict[str, Increase] = {}
        self._writer: threading.Thread | None = None

    def add(self, name: str, count: int, seconds: float = 0.0, calls: int = 1) -> None:
        """Count one batch. `last_at` becomes the time of writing."""
        with self._lock:
            total = self._unwritten.get(name) or self._unwritten.setdefault(name, Increase(name))
            total.count += count
            total.calls += calls
            total.seconds += seconds
            if self._writer is None:
                self._writer = threading.Thread(target=self._keep_writing, name="tallies", daemon=True)
                self._writer.start()

    @contextlib.contextmanager
    def timed(self, name: str, count: int = 0) -> Iterator[Increase]:
        """Count and time the block, unless it fails. The block may set `count` on what this yields."""
        increase = Increase(name, count)
        started = time.perf_counter()
        yield increase
        self.add(name, increase.count, time.perf_counter() - started)

    def flush(self) -> None:
        with self._lock:
            increases, self._unwritten = list(self._unwritten.values()), {}
        if not increases:
            return
        try:
            write = transactional(self._alias, wait=StandbyWait.NEVER)(query)
            write(self._alias, ADD_TO_TOTALS, rows=as_json(increases))
        except Error as error:
            logger.debug("Tallies are kept for later: %s", error)
            connections[self._alias].close()
            for increase in increases:
                self.add(increase.name, increase.count, increase.seconds, increase.calls)

    def _keep_writing(self) -> None:
        while True:
            time.sleep(FLUSH_SECONDS)
            self.flush()
