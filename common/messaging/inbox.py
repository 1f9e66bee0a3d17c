"""What happens to each record of a batch: handled, kept as a dead letter, or tried again later."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic

from celery.exceptions import Reject
from django.db import DataError, IntegrityError, close_old_connections

from common.databases import UNAVAILABLE, lost_a_race
from common.messaging import dead_letters
from common.messaging.broker import BrokerUnavailable
from common.messaging.publisher import publisher
from common.messaging.records import Reader, RecordT, Rejected, encode, in_chunks
from common.messaging.topology import Route
from common.tallies import Tallies

logger = logging.getLogger(__name__)

RECORDS_PER_TRANSACTION = 2000  # Keeps a transaction's locks to tens of milliseconds.


@dataclass
class Leftovers(Generic[RecordT]):
    """The records that a handler did not finish."""

    hopeless: list[Rejected] = field(default_factory=list)
    blocked: list[RecordT] = field(default_factory=list)  # Go to the back of the queue, out of the others' way.


@dataclass(frozen=True)
class Inbox(Generic[RecordT]):
    route: Route
    reader: Reader[RecordT]
    handle: Callable[[Sequence[RecordT]], Leftovers[RecordT] | None]
    dead_letter_model: type[dead_letters.AbstractDeadLetter]
    tallies: Tallies
    stage: str

    def receive(self, bodies: Sequence[bytes]) -> None:
        """Returning lets the worker acknowledge the bodies, so any passing fault must raise Reject."""
        records, rejected = self.reader.read(bodies)
        try:
            with self.tallies.timed(self.stage, len(records)):
                for chunk in in_chunks(records, RECORDS_PER_TRANSACTION):
                    rejected += self._handle_isolating_faults(chunk)
            dead_letters.keep(self.dead_letter_model, self.route.queue, rejected)
        except Exception as error:
            logger.warning(
                "%d records from %s will be tried again (orders %s): %s",
                len(records),
                self.route.queue,
                " ".join(record["orderSn"] for record in records),
                error,
                exc_info=not isinstance(error, (*UNAVAILABLE, BrokerUnavailable)),
            )
            self.tallies.add(f"{self.stage}.retried", len(records))
            close_old_connections()
            raise Reject(requeue=True) from None

    def _handle_isolating_faults(self, records: Sequence[RecordT]) -> list[Rejected]:
        try:
            leftovers = self.handle(records) or Leftovers()
        except (DataError, IntegrityError) as error:
            if lost_a_race(error):
                raise
            if len(records) == 1:
                return [Rejected.record(records[0], f"refused by the database: {str(error).splitlines()[0]}")]
            half = len(records) // 2
            return self._handle_isolating_faults(records[:half]) + self._handle_isolating_faults(records[half:])
        if leftovers.blocked:
            publisher.publish_records(self.route, [encode(record) for record in leftovers.blocked])
        return leftovers.hopeless
