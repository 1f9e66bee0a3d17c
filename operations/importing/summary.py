"""What an import did, or would do."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.contrib.auth.models import User as StaffUser
from django.utils import timezone

from operations.importing.faults import quoted
from operations.importing.files.headers import Header
from orders.models import Goods

PREVIEW_ROWS = 20


class Change(NamedTuple):
    """Of one term of an existing item."""

    id: int
    term: str
    old: str
    new: str

    def __str__(self) -> str:
        return f"{self.term} from {self.old or '(none)'} to {self.new or '(none)'}"


class Approval(NamedTuple):
    """Who imports in the admin, and the `digest` of the changes that they were shown."""

    staff: StaffUser
    changes: str


def digest(changes: Sequence[Change]) -> str:
    return hashlib.sha256(repr(list(changes)).encode()).hexdigest() if changes else ""


def shown(value: object) -> str:
    if isinstance(value, datetime):
        return str(timezone.localtime(value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value)


@dataclass(frozen=True)
class Summary:
    dry_run: bool
    outcome: list[str]
    header: Header
    first_rows: Sequence[dict[str, Any]]
    changes: Sequence[Change] = ()
    going_on_sale: Sequence[Goods] = ()  # The items that buyers can order because of this import.

    @property
    def lines(self) -> list[str]:
        ignored = ", ".join(map(quoted, self.header.ignored.values()))
        return [
            *(["Dry run: nothing was written. An import would give:"] if self.dry_run else []),
            *self.outcome,
            *([f"Columns ignored: {ignored}"] if ignored else []),
        ]

    @property
    def sale_warning(self) -> str:
        named = [
            f"{item.name} ({item.id}, at {item.price}{'' if item.limit_per_user or item.drop_id else ', no limit'})"
            for item in self.going_on_sale[:PREVIEW_ROWS]
        ]
        if more := len(self.going_on_sale) - len(named):
            named.append(f"and {more:,} more")
        return f"These go on sale as soon as you import: {'; '.join(named)}" if named else ""

    @property
    def shown_rows(self) -> list[list[tuple[str, str]]]:
        return [[(name, shown(value)) for name, value in row.items()] for row in self.first_rows]

    @property
    def preview(self) -> list[list[str]]:
        """The column names, then the first rows as they were understood."""
        return [list(self.first_rows[0]), *([cell for _, cell in row] for row in self.shown_rows)]
