"""One service's outbox: its table, its kinds of message, and the writing and finishing of rows."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeVar

from django.conf import settings
from django.db import router, transaction
from django.db.backends.signals import connection_created

from common.databases import as_json, query_each
from common.messaging.marks import Marks
from common.messaging.nudge import Nudger
from common.messaging.outbox.kinds import MessageKind
from common.messaging.outbox.models import FINISHED, AbstractMessage, MessageStatus
from common.postgres.tallies import Tallies

KindT = TypeVar("KindT", bound=MessageKind)

WRITE_UNLESS_THERE = """
    INSERT INTO {table} (message_id, business_key, business_type, content)
    SELECT id, split_part(id, ':', 1)::uuid, %(kind)s, content
    FROM jsonb_to_recordset(%(rows)s) AS r (id text, content jsonb) ON CONFLICT (message_id) DO NOTHING
"""

# The guard names the finished states, not the open ones, so that the planner cannot choose a partial index.
FINISH_IF_OPEN = f"""
    WITH finished AS (
        UPDATE {{table}} AS m SET status = %(status)s, last_error = r.note, updated_time = now()
        FROM jsonb_to_recordset(%(rows)s) AS r (id text, note text)
        WHERE m.message_id = r.id AND m.status NOT IN {FINISHED}
        RETURNING sent_time
    )
    SELECT max(sent_time) FROM finished
"""


class Outbox:
    def __init__(self, model: type[AbstractMessage], tallies: Tallies, nudger: Nudger) -> None:
        self.alias = router.db_for_write(model)
        self.kinds: dict[str, MessageKind] = {}
        self.marks = Marks(self.alias)
        self.tallies = tallies
        self._marked: dict[str, datetime] = {}
        self._table = model._meta.db_table
        self._nudger = nudger
        connection_created.connect(self._forget_marks)

    def declare(self, kind: KindT) -> KindT:
        self.kinds[kind.name] = kind
        return kind

    @property
    def requests(self) -> list[MessageKind]:
        """The kinds that expect a reply."""
        return [kind for kind in self.kinds.values() if kind.reply]

    def query(self, *statements: str, **params: object) -> list[Any]:
        """Returns the rows of the last statement."""
        return query_each(self.alias, [sql.replace("{table}", self._table) for sql in statements], **params)[-1]

    def write(self, kind: MessageKind, records: Mapping[str, object]) -> None:
        """Store records by message id, in the caller's transaction."""
        if records:
            rows = [{"id": id, "content": record} for id, record in records.items()]
            self.query(WRITE_UNLESS_THERE, kind=kind.name, rows=as_json(rows))
            self.nudge_after_commit()

    def nudge_after_commit(self, records: int = 1) -> None:
        transaction.on_commit(lambda: self._nudger.nudge(records), using=self.alias)

    def finish(
        self, kind: MessageKind, notes: Mapping[str, str | None], status: MessageStatus = MessageStatus.SUCCEEDED
    ) -> None:
        """`notes` has the ids of the answered requests, each with what to keep as its last error."""
        self.note_answers(kind, self._close(notes, status))

    def retire(self, ids: Sequence[str], why: str) -> None:
        """Stop sending requests that got no answer and need none."""
        self._close(dict.fromkeys(ids, f"retired: {why}"), MessageStatus.SUCCEEDED)

    def note_answers(self, kind: MessageKind, sent_time: datetime | None) -> None:
        """Tell compensation that a request sent at this time has been answered."""
        if sent_time:
            transaction.on_commit(lambda: self._mark_answered(kind, sent_time), using=self.alias, robust=True)

    def _mark_answered(self, kind: MessageKind, sent_time: datetime) -> None:
        """A mark that lags only delays a resend, so it is not written for every batch."""
        marked = self._marked.get(kind.answered_mark)
        if marked is None or abs(sent_time - marked) > timedelta(seconds=settings.REPLY_TIMEOUT_SECONDS / 10):
            self.marks.move_forward(kind.answered_mark, sent_time)
            self._marked[kind.answered_mark] = sent_time

    def _forget_marks(self, **signal: object) -> None:
        """A new connection may be to a database that was restored."""
        self._marked.clear()

    def _close(self, notes: Mapping[str, str | None], status: MessageStatus) -> datetime | None:
        if not notes:
            return None
        rows = [{"id": id, "note": notes[id]} for id in sorted(notes)]
        sent_time: datetime | None = self.query(FINISH_IF_OPEN, rows=as_json(rows), status=int(status))[0][0]
        return sent_time
