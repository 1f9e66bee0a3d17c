"""What happens to each record of a batch: handled, kept as a dead letter, or tried again later."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic

from celery.exceptions import Reject
from django.db import DataError, IntegrityError, close_old_connections

from common import tracing
from common.batches import halving
from common.databases import UNAVAILABLE, keeping_plans, lost_a_race
from common.messaging import dead_letters
from common.messaging.broker import BrokerUnavailable
from common.messaging.publisher import publisher
from common.messaging.records import Reader, RecordT, Rejected, encode, in_chunks, key_of
from common.messaging.routes import QueueRoute
from common.postgres.tallies import Tallies

logger = logging.getLogger(__name__)

RECORDS_PER_TRANSACTION = 2000  # Keeps a transaction's locks to tens of milliseconds.
TRIES = 3  # Of a record that fails alone, for a reason that nobody foresaw.

# SQLSTATE classes that are never one record's fault: the transaction's state, and the schema or privileges.
_NOT_THE_RECORD = ("25", "42")


@dataclass
class Leftovers(Generic[RecordT]):
    """The records that a handler did not finish."""

    rejected: list[Rejected] = field(default_factory=list)  # Become dead letters.
    blocked: list[RecordT] = field(default_factory=list)  # Go to the back of the queue, out of the others' way.


@dataclass(frozen=True)
class Inbox(Generic[RecordT]):
    route: QueueRoute
    reader: Reader[RecordT]
    handle: Callable[[Sequence[RecordT]], Leftovers[RecordT] | None]
    dead_letter_model: type[dead_letters.AbstractDeadLetter]
    tallies: Tallies
    stage: str

    def receive(self, bodies: Sequence[bytes]) -> None:
        """Returning lets the worker acknowledge the bodies, so any passing fault must raise Reject."""
        records, rejected = self.reader.read(bodies)
        try:
            with self.tallies.timed(self.stage, len(records)), tracing.batch(self.stage, len(records), records):
                for chunk in in_chunks(records, RECORDS_PER_TRANSACTION):
                    rejected += self._handle_isolating_faults(chunk)
            dead_letters.keep(self.dead_letter_model, self.route.queue, rejected)
        except Exception as error:
            logger.warning(
                "%d records from %s will be tried again (keys %s): %s",
                len(records),
                self.route.queue,
                " ".join(map(key_of, records)),
                error,
                exc_info=not isinstance(error, (*UNAVAILABLE, BrokerUnavailable)),
            )
            self.tallies.add(f"{self.stage}.retried", len(records))
            close_old_connections()
            raise Reject(requeue=True) from None

    def _handle_isolating_faults(self, records: Sequence[RecordT], tries_left: int = TRIES) -> list[Rejected]:
        def failed(part: Sequence[RecordT], error: Exception) -> list[Rejected]:
            if _is_outage(error):
                raise error
            [record] = part
            first_line = str(error).partition("\n")[0]
            if isinstance(error, DataError | IntegrityError):
                return [Rejected.record(record, f"refused by the database: {first_line}")]
            if tries_left > 1:
                return self._handle_isolating_faults(part, tries_left - 1)
            logger.exception("Handling %s from %s failed %d times", key_of(record), self.route.queue, TRIES)
            return [Rejected.record(record, f"failed {TRIES} times: {type(error).__name__}: {first_line}")]

        return halving(self._handle, records, may_be_one_item=lambda error: not _is_outage(error), failed=failed)

    @keeping_plans()
    def _handle(self, records: Sequence[RecordT]) -> list[Rejected]:
        leftovers = self.handle(records) or Leftovers()
        if leftovers.blocked:
            publisher.publish_records(self.route, [encode(record) for record in leftovers.blocked])
        return leftovers.rejected


def _is_outage(error: Exception) -> bool:
    """Whether the same record may succeed later. OSError covers the broker and any other server."""
    sqlstate = getattr(error.__cause__, "sqlstate", None) or ""
    return (
        isinstance(error, (*UNAVAILABLE, OSError, MemoryError)) or lost_a_race(error) or sqlstate[:2] in _NOT_THE_RECORD
    )
