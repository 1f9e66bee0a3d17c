"""The sender: claim what is due under a lease, publish it, and mark what the broker confirmed."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import orjson
from django.conf import settings

from common import limits, tracing
from common.databases import StandbyWait, as_array, as_json, keeping_plans, transactional
from common.messaging.outbox.kinds import MessageKind, Ordering
from common.messaging.outbox.models import FINISHED, MAX_TRIES, UNSENT, MessageStatus
from common.messaging.outbox.table import Outbox
from common.messaging.publisher import Outgoing, publisher
from common.messaging.records import body_of, in_chunks
from common.messaging.routes import QueueRoute

logger = logging.getLogger(__name__)

CLAIM_SIZE = 2000
ROWS_UNPACKED_AT_ONCE = 20  # Bounds the records in memory, however many each row stands for.
RUN_SECONDS = 5  # Then the task returns, so that its worker can stop or do other work.
SHORTEST_LEASE_SECONDS = 2  # A busy broker may take this long to confirm, however short the reply timeout is.
_NEED_NOT_WAIT = {Ordering.FIRST: "1", Ordering.NONE: "%"}  # Their numbers, as a pattern.


class Claimed(NamedTuple):
    id: int
    kind: str
    key: str
    record: str


RETURNING_CLAIMED = "RETURNING m.id, m.business_type, m.business_key::text, m.content::text"

# A claim that overlaps another locks the rows that the other has just claimed, finds them taken, and keeps
# the locks. Their sender could then not mark them. So claims take turns; publishing stays parallel.
AWAIT_TURN_TO_CLAIM = "SELECT pg_advisory_xact_lock('{table}'::regclass::oid::bigint)"

# A row waits for the unsent rows before it with the same key, as their kinds' Ordering says. "+ 0" keeps that
# probe on the index of message_id. A locked row cannot move, so the update finds it by ctid with no second probe.
CLAIM_DUE_MESSAGES = f"""
    WITH due AS MATERIALIZED (
        SELECT ctid FROM {{table}} AS m
        WHERE status IN {UNSENT} AND next_retry_time <= now()
            AND (message_id LIKE ANY (%(firsts)s::text[]) OR (
                SELECT earlier.id FROM {{table}} AS earlier
                WHERE earlier.message_id > m.business_key::text || ':'
                    AND earlier.message_id < m.business_key::text || ';'
                    AND earlier.id + 0 < m.id AND earlier.status + 0 IN {UNSENT} AND earlier.retry_count = 0
                    AND (earlier.business_type <> ALL (%(apart)s::text[]) OR earlier.business_type = m.business_type)
                LIMIT 1
            ) IS NULL)
        ORDER BY next_retry_time LIMIT %(limit)s FOR NO KEY UPDATE OF m SKIP LOCKED
    )
    UPDATE {{table}} AS m SET status = {MessageStatus.SENDING}, sent_time = now(), updated_time = now(),
        next_retry_time = now() + %(lease)s * interval '1 second'
    WHERE m.ctid = ANY (ARRAY(SELECT ctid FROM due))
    {RETURNING_CLAIMED}
"""

_MARK_SENT = f"""
    UPDATE {{table}} SET updated_time = now(), last_error = NULL,
        status = CASE
            WHEN business_type <> ALL (%(requests)s::text[]) THEN {MessageStatus.SUCCEEDED}
            WHEN retry_count >= {MAX_TRIES} THEN {MessageStatus.NEEDS_ATTENTION}
            ELSE {MessageStatus.SENT} END
"""

# The reply can overtake the confirm, so only rows still sending become sent. A locked row is being answered;
# if that fails, its lease runs out. "+ 0" keeps the planner on the primary key.
MARK_SENT_UNLESS_LOCKED = f"""
    {_MARK_SENT}
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM {{table}} WHERE id = ANY (%(ids)s::bigint[]) AND status + 0 = {MessageStatus.SENDING}
        FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING id
"""

# A row for many records may be locked for the answer to only one. Waiting for a single row cannot deadlock.
MARK_SENT_WHEN_FREE = f"{_MARK_SENT} WHERE id = %(id)s AND status + 0 = {MessageStatus.SENDING}"

# No try is used up. The pause grows with the row's age, so that unsendable rows cannot crowd out new ones.
# A finished request has its answer. Any other row may have been marked by a sender whose lease had ended.
RELEASE_UNSENT = f"""
    UPDATE {{table}} AS m SET status = {MessageStatus.PENDING}, last_error = failed.error, updated_time = now(),
        next_retry_time = now()
            + least(interval '1 second' + (now() - m.created_time) / 4, %(longest)s * interval '1 second')
    FROM (
        SELECT held.id, r.error FROM jsonb_to_recordset(%(rows)s) AS r (id bigint, error text),
        LATERAL (
            SELECT id FROM {{table}}
            WHERE id = r.id AND (status NOT IN {FINISHED} OR business_type <> ALL (%(requests)s::text[]))
            FOR NO KEY UPDATE SKIP LOCKED
        ) AS held
    ) AS failed
    WHERE m.id = failed.id
"""


class Sender:
    def __init__(self, outbox: Outbox) -> None:
        self.outbox = outbox
        # If a crash undoes a claim or a mark, the message is only sent again.
        self._query = transactional(outbox.alias, wait=StandbyWait.NOT_FOR_THE_DISK)(outbox.query)

    @keeping_plans()
    def send_due(self) -> int:
        """Send until nothing is due, or for RUN_SECONDS. Returns how many records were confirmed."""
        sent = 0
        stop_at = time.monotonic() + RUN_SECONDS
        while True:
            publisher.ensure_connected()  # Rows are left alone while the broker is away.
            with self.outbox.tallies.timed("send") as batch:
                claimed = self.claim_due()
                batch.count = self.deliver(claimed)
            sent += batch.count
            if len(claimed) < CLAIM_SIZE or time.monotonic() > stop_at:
                return sent

    def claim_due(self, limit: int = CLAIM_SIZE) -> list[Claimed]:
        kinds = self.outbox.kinds.values()
        rows = self._query(
            AWAIT_TURN_TO_CLAIM,
            CLAIM_DUE_MESSAGES,
            firsts=as_array(
                f"%:{kind}:{_NEED_NOT_WAIT[kind.ordering]}" for kind in kinds if kind.ordering in _NEED_NOT_WAIT
            ),
            apart=as_array(kind.name for kind in kinds if kind.ordering in (Ordering.OWN_KIND, Ordering.NONE)),
            limit=limit,
            lease=max(settings.REPLY_TIMEOUT_SECONDS, SHORTEST_LEASE_SECONDS),
        )
        return [Claimed(*row) for row in rows]

    def deliver(self, claimed: Sequence[Claimed]) -> int:
        """Publish claimed messages, holding no lock meanwhile. Returns how many records were confirmed."""
        confirmed = 0
        failures: dict[int, str] = {}
        traced = (orjson.loads(message.record) for message in claimed if '"traceparent":' in message.record)
        with tracing.batch("send", len(claimed), traced):
            for ids, failure in self._publish(claimed):
                if failure:
                    failures |= dict.fromkeys(ids, failure)
                else:
                    confirmed += len(ids)
        if failures:
            keys = " ".join(message.key for message in claimed if message.id in failures)
            logger.warning("%d messages were not sent (keys %s): %s", len(failures), keys, set(failures.values()))
            self.outbox.tallies.add("send.failed", len(failures))
            rows = as_json([{"id": id, "error": error} for id, error in failures.items()])
            self._update(RELEASE_UNSENT, rows=rows, longest=settings.REPLY_TIMEOUT_SECONDS)
        self.mark_sent([message for message in claimed if message.id not in failures])
        return confirmed

    def mark_sent(self, messages: Sequence[Claimed]) -> None:
        if not messages:
            return
        marked = {
            id for (id,) in self._update(MARK_SENT_UNLESS_LOCKED, ids=as_array(message.id for message in messages))
        }
        for message in messages:
            if message.id not in marked and self.outbox.kinds[message.kind].unpack:
                self._update(MARK_SENT_WHEN_FREE, id=message.id)

    def _update(self, sql: str, /, **params: object) -> list[Any]:
        requests = as_array(kind.name for kind in self.outbox.requests)
        return self._query(sql, requests=requests, **params)

    def records_of(self, kind: MessageKind, messages: Sequence[Claimed]) -> Iterator[list[tuple[int, str]]]:
        """The records to publish, each with its row's id, in portions."""
        if kind.unpack is None:
            yield [(message.id, message.record) for message in messages]
            return
        for portion in in_chunks(messages, ROWS_UNPACKED_AT_ONCE):
            unpacked = kind.unpack([message.id for message in portion])
            yield [(id, record) for id, records in unpacked.items() for record in records]

    def _publish(self, claimed: Sequence[Claimed]) -> Iterator[tuple[list[int], str | None]]:
        """For each body, the row id of each of its records, and why it may not have arrived."""
        by_kind: dict[str, list[Claimed]] = defaultdict(list)
        for message in claimed:
            by_kind[message.kind].append(message)
        requests = {kind.name for kind in self.outbox.requests}  # Someone waits for their replies, so they go first.
        for name, messages in sorted(by_kind.items(), key=lambda entry: entry[0] not in requests):
            if kind := self.outbox.kinds.get(name):
                for records in self.records_of(kind, messages):
                    yield from _publish_by_route(kind, records)
            else:
                yield [message.id for message in messages], f"unknown message type {name!r}"


def _publish_by_route(kind: MessageKind, records: list[tuple[int, str]]) -> Iterator[tuple[list[int], str | None]]:
    """Route by route, so that a queue that cannot be declared fails only its own messages."""
    by_route: dict[QueueRoute, list[tuple[int, str]]] = defaultdict(list)
    if isinstance(kind.route, QueueRoute):
        by_route[kind.route] = records
    else:
        for id, record in records:
            try:
                by_route[kind.route(record)].append((id, record))
            except (LookupError, TypeError) as error:
                yield [id], f"unknown message type {error}"
    for route, routed in by_route.items():
        chunks = list(in_chunks(routed, _records_per_body(routed)))
        outgoing = [Outgoing(route, body_of([record.encode() for _, record in chunk])) for chunk in chunks]
        for chunk, failure in zip(chunks, publisher.publish(outgoing), strict=True):
            yield [id for id, _ in chunk], failure


def _records_per_body(records: list[tuple[int, str]]) -> int:
    """The broker refuses a body past its limit, and would again at each try. A character takes up to four bytes."""
    longest = max((len(record) for _, record in records), default=0) + 1
    return max(1, min(settings.RECORDS_PER_MESSAGE, limits.MAX_MESSAGE_BYTES // (4 * longest)))
