"""Named moments that senders decide from, such as when the latest answered request was sent."""

from datetime import datetime

from django.db import models

from common.databases import query, query_in_transaction

READ = "SELECT at FROM mark WHERE name = %(name)s"

MOVE_FORWARD = """
    INSERT INTO mark (name, at) VALUES (%(name)s, %(at)s)
    ON CONFLICT (name) DO UPDATE SET at = excluded.at WHERE mark.at < excluded.at
"""


class AbstractMark(models.Model):
    name = models.CharField(primary_key=True, max_length=100)
    at = models.DateTimeField()

    class Meta:
        abstract = True
        db_table = "mark"


class Marks:
    def __init__(self, alias: str) -> None:
        self._alias = alias

    def read(self, name: str) -> datetime | None:
        rows = query(self._alias, READ, name=name)
        return rows[0][0] if rows else None

    def move_forward(self, name: str, at: datetime) -> None:
        """Sets the mark, unless it is later already."""
        query_in_transaction(self._alias, MOVE_FORWARD, name=name, at=at)
