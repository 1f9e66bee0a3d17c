"""Records that can never succeed, kept by the service that received them."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import psycopg
from django.db import connections, models, router
from django.db.models.functions import Now

from common.databases import as_json
from common.messaging.publisher import Outgoing, publisher
from common.messaging.records import Rejected, in_chunks
from common.messaging.routes import QueueRoute

logger = logging.getLogger(__name__)

KEEP_ONCE = """
    INSERT INTO dead_letter (queue, digest, body, cause, {key_field}, times_seen)
    SELECT %(queue)s, digest, body, cause, key, times
    FROM ROWS FROM (
        jsonb_to_recordset(%(rows)s::jsonb) AS (digest text, cause text, key uuid, times int),
        unnest(%(bodies)b::bytea[])
    ) AS r (digest, cause, key, times, body)
    ORDER BY digest
    ON CONFLICT (queue, digest) DO UPDATE SET
        times_seen = dead_letter.times_seen + excluded.times_seen, last_seen_at = now(), cause = excluded.cause,
        status = CASE dead_letter.status WHEN 'discarded' THEN 'discarded' ELSE 'open' END
"""

# For each service's migration. PostgreSQL's default compression takes up to a second for the largest body.
COMPRESS_QUICKLY = """
    DO $$ BEGIN
        ALTER TABLE dead_letter ALTER body SET COMPRESSION lz4;
    EXCEPTION WHEN feature_not_supported THEN NULL;
    END $$
"""


class DeadLetterStatus(models.TextChoices):
    OPEN = "open"
    REPLAYED = "replayed"  # Opens again if the replay fails too.
    DISCARDED = "discarded"


class AbstractDeadLetter(models.Model):
    routes: ClassVar[Sequence[QueueRoute]]  # Of the queues that its service consumes.
    key_field: ClassVar[str]  # The subclass's UUID field for a record's business key.

    queue = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, help_text="SHA-256 of the body.")
    body = models.BinaryField()
    cause = models.TextField()
    status = models.CharField(max_length=10, choices=DeadLetterStatus, db_default=DeadLetterStatus.OPEN.value)
    times_seen = models.IntegerField(db_default=1)
    first_seen_at = models.DateTimeField(db_default=Now())
    last_seen_at = models.DateTimeField(db_default=Now())

    class Meta:
        abstract = True
        db_table = "dead_letter"
        permissions = [
            ("replay_deadletter", "Can replay dead letter"),
            ("discard_deadletter", "Can discard dead letter"),
        ]
        constraints = [models.UniqueConstraint(fields=["queue", "digest"], name="%(app_label)s_dead_letter_once")]

    def __str__(self) -> str:
        return f"Dead letter {self.pk} from {self.queue}"


def keep(model: type[AbstractDeadLetter], queue: str, rejected: Sequence[Rejected]) -> None:
    sql = KEEP_ONCE.format(key_field=model.key_field)
    times = Counter(letter.body for letter in rejected)
    letters = list({letter.body: letter for letter in rejected}.values())
    for chunk in in_chunks(letters, 1000):
        rows = [
            {
                "digest": hashlib.sha256(letter.body).hexdigest(),
                "cause": letter.cause.replace("\0", ""),
                "key": letter.key,
                "times": times[letter.body],
            }
            for letter in chunk
        ]
        database = connections[router.db_for_write(model)]
        database.ensure_connection()
        # Django's cursor would spell a body out in hex, which takes a second for 16 MiB.
        with database.wrap_database_errors, psycopg.Cursor(database.connection) as cursor:
            cursor.execute(sql, {"queue": queue, "rows": as_json(rows), "bodies": [each.body for each in chunk]})
    for letter in letters:
        logger.warning("Dead letter from %s, key %s: %s", queue, letter.key or "unknown", letter.cause)


def replay(letters: "models.QuerySet[Any]") -> int:
    """Put letters back in their queues, unless they are discarded. Safe to repeat, as any record is."""
    routes = {route.queue: route for route in letters.model.routes}
    ids = list(letters.exclude(status=DeadLetterStatus.DISCARDED).values_list("pk", flat=True))
    for chunk in in_chunks(ids, 100):
        batch = list(letters.model._default_manager.filter(pk__in=chunk))
        publisher.publish_all([Outgoing(routes[letter.queue], bytes(letter.body)) for letter in batch])
        for letter in batch:
            # A letter that has failed again already stays open.
            unchanged = letters.model._default_manager.filter(pk=letter.pk, times_seen=letter.times_seen)
            unchanged.update(status=DeadLetterStatus.REPLAYED)
    return len(ids)


def discard(letters: "models.QuerySet[Any]") -> int:
    """Stop counting letters as open. They stay readable."""
    return letters.exclude(status=DeadLetterStatus.DISCARDED).update(status=DeadLetterStatus.DISCARDED)
