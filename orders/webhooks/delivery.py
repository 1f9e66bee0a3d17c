"""Posting the webhooks that are due: claimed under a lease, signed, and marked with their results."""

import hashlib
import logging
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from http import HTTPStatus

from django.conf import settings
from standardwebhooks import Webhook as Signer

from common import backoff
from common.databases import ORDERS, as_array, as_json, query_in_transaction
from common.outbound.posting import Post, PostResult, post_all
from orders.models.webhook import WebhookStatus
from orders.webhooks.table import IN_TURN, PAUSE_MARKS

logger = logging.getLogger(__name__)

CALL_SECONDS = 15.0
RUN_SECONDS = 10  # Then no more are claimed, so that the worker can stop.
LEASE_SECONDS = 60  # A claimed row waits for one call, makes its own, and is marked by the end of a third.
LONGEST_PAUSE_SECONDS = 60  # However long the outage, everything is due within this of the receiver's return.
FAILURES_ENDING_A_RUN = 16  # In a row. A dead receiver gets a few dozen calls a tick, not the whole backlog.

OVERLOADED = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
OVERLOADED_PAUSE_SECONDS = 2  # Unless the answer has Retry-After.
LONGEST_RETRY_AFTER_SECONDS = 3600
GONE_PAUSE_SECONDS = 100 * 365 * 24 * 3600
GONE = "HTTP 410, so nothing more is posted until a webhook is replayed or the URL changes"

# Those that never failed go first, so that events which the receiver keeps refusing hold up no others.
CLAIM_DUE = f"""
    UPDATE webhook SET next_try_at = now() + interval '{LEASE_SECONDS} seconds'
    WHERE id = ANY (ARRAY(
        SELECT id FROM webhook WHERE status = {WebhookStatus.WAITING} AND next_try_at <= now()
            AND NOT EXISTS (SELECT FROM mark WHERE name = %(mark)s AND at > now())
        ORDER BY {IN_TURN} LIMIT %(limit)s FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING id, event_id, content::text
"""

# "+ 0" keeps the planner on the primary key.
STORE_RESULTS = f"""
    UPDATE webhook AS w SET last_error = r.error, failures = failures + (r.error IS NOT NULL)::int,
        status = CASE WHEN r.error IS NULL THEN {WebhookStatus.DELIVERED} ELSE status END,
        finished_at = CASE WHEN r.error IS NULL THEN now() END,
        next_try_at = now() + greatest(
            {backoff.interval("failures", 1, LONGEST_PAUSE_SECONDS)}, r.retry_after * interval '1 second'
        )
    FROM jsonb_to_recordset(%(results)s) AS r (id bigint, error text, retry_after float8)
    WHERE w.id = r.id AND w.status + 0 = {WebhookStatus.WAITING}
"""

PAUSE_EVERY_WORKER = """
    INSERT INTO mark (name, at) VALUES (%(mark)s, now() + %(seconds)s * interval '1 second')
    ON CONFLICT (name) DO UPDATE SET at = greatest(mark.at, excluded.at)
"""

RELEASE = "UPDATE webhook SET next_try_at = now() WHERE id = ANY (%(ids)s::bigint[])"


def deliver_due() -> None:
    """Until nothing is due, the receiver asks for a pause or seems to be down, or RUN_SECONDS have passed."""
    if settings.WEBHOOK_URL:
        _Run().post_due()


class _Run:
    def __init__(self) -> None:
        self._mark = f"{PAUSE_MARKS} {hashlib.sha256(settings.WEBHOOK_URL.encode()).hexdigest()[:16]}"
        self._unstored: list[PostResult] = []
        self._failures_in_a_row = 0
        self._paused = False

    def post_due(self) -> None:
        errors: set[str] = set()
        results = post_all(
            settings.WEBHOOK_URL, self._posts(), parallel=settings.WEBHOOK_CONCURRENCY, seconds=CALL_SECONDS
        )
        for result in map(_as_stored, results):
            self._unstored.append(result)
            self._failures_in_a_row = self._failures_in_a_row + 1 if result.error else 0
            errors.update(filter(None, [result.error]))
            if seconds := _pause_asked_by(result):
                self._paused = True
                query_in_transaction(ORDERS, PAUSE_EVERY_WORKER, mark=self._mark, seconds=seconds)
        if self._unstored:
            self.store_and_claim(0)
        if errors:
            logger.warning("Webhooks were not delivered, and are kept: %s", "; ".join(sorted(errors)[:3]))

    def store_and_claim(self, limit: int) -> Sequence[tuple[int, str, str]]:
        results, self._unstored = as_json([result._asdict() for result in self._unstored]), []
        return query_in_transaction(
            ORDERS, f"{STORE_RESULTS}; {CLAIM_DUE}", results=results, mark=self._mark, limit=limit
        )

    def _posts(self) -> Iterator[Post]:
        stop_at = time.monotonic() + RUN_SECONDS
        while time.monotonic() < stop_at and self._failures_in_a_row < FAILURES_ENDING_A_RUN:
            claimed = self.store_and_claim(settings.WEBHOOK_CONCURRENCY)
            for position, row in enumerate(claimed):
                if self._paused:
                    query_in_transaction(ORDERS, RELEASE, ids=as_array(id for id, _, _ in claimed[position:]))
                    return
                yield _signed(*row)
            if not claimed:
                return


def _as_stored(result: PostResult) -> PostResult:
    return result._replace(
        error=GONE if result.status == HTTPStatus.GONE else result.error,
        retry_after=result.retry_after and min(result.retry_after, LONGEST_RETRY_AFTER_SECONDS),
    )


def _pause_asked_by(result: PostResult) -> float | None:
    """Seconds for which the receiver wants no event at all. With other statuses, Retry-After is about one event."""
    if result.status == HTTPStatus.GONE:
        return GONE_PAUSE_SECONDS
    if result.status in OVERLOADED:
        return result.retry_after or OVERLOADED_PAUSE_SECONDS
    return result.retry_after if result.status == HTTPStatus.SERVICE_UNAVAILABLE else None


def _signed(id: int, event_id: str, content: str) -> Post:
    """Signed as it leaves, since a receiver refuses an old timestamp."""
    now = datetime.now(UTC)
    headers = {
        "webhook-id": event_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(Signer(key).sign(event_id, now, content) for key in settings.WEBHOOK_SECRETS),
    }
    return Post(id, content.encode(), headers)
