"""What an import did, or would do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from operations.importing.faults import quoted
from operations.importing.resources import Progress
from operations.importing.sheets import Source

PREVIEW_ROWS = 20


@dataclass(frozen=True)
class Summary:
    dry_run: bool
    outcome: list[str]
    ignored_columns: list[str]
    first_rows: Sequence[dict[str, Any]]

    @property
    def lines(self) -> list[str]:
        ignored = ", ".join(map(quoted, self.ignored_columns))
        return [
            *(["Dry run: nothing was written. An import would give:"] if self.dry_run else []),
            *self.outcome,
            *([f"Columns ignored: {ignored}"] if ignored else []),
        ]

    @property
    def preview(self) -> list[list[str]]:
        """The column names, then the first rows as they were understood."""
        cells = [["" if value is None else str(value) for value in row.values()] for row in self.first_rows]
        return [list(self.first_rows[0]), *cells]


# Takes the file, whether it is a dry run, and where to report progress.
Importer = Callable[[Source, bool, Progress], Summary]
