"""What the imports of items and of accounts share: reading a table's rows through our columns."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from django.db.models import Model
from xlsxwriter.utility import xl_col_to_name

from operations.importing.cell_readers import CellReader
from operations.importing.faults import BadFile, Faults, quoted
from operations.importing.files.headers import Columns
from operations.importing.files.table import Table
from operations.importing.summary import Approval, Summary

Progress = Callable[[str, float], None]  # Takes the name of a step, and how much of it is done, from 0 to 1.
NamedRow = tuple[int, dict[str, Any]]  # A row's number in the file, and what it has in each of our columns.


class FileImport:
    model: type[Model]
    readers: Mapping[str, CellReader]
    required: Sequence[str]
    unique: Sequence[str]
    max_rows: int
    not_in_template: Sequence[str]  # Columns that only other programs' files have.
    shop = ""  # The program whose export this reads.
    headings: Mapping[str, str] = {}  # From that program's headings to our columns.

    def __init__(
        self, table: Table, columns: Columns, progress: Progress = lambda step, done: None, opens: bool = False
    ) -> None:
        """`opens` puts a shop's new items on sale, which are otherwise paused."""
        self.table, self.progress, self.opens = table, progress, opens
        self.header = columns.match(table.layout.header_row, table.layout.headings)
        self.faults = Faults()
        self.left_out: dict[int, str] = {}  # A line for each row that is no reason to refuse the file.
        self.notes: dict[str, list[int]] = defaultdict(list)  # For the summary: the rows or items that each is about.

    @classmethod
    def for_headings(cls, headings: Sequence[str]) -> type["FileImport"]:
        return cls

    @classmethod
    def columns(cls, chosen: Mapping[str, str] | None = None, ignore_others: bool = False) -> Columns:
        return Columns(list(cls.readers), cls.required, chosen or {}, ignore_others or bool(cls.shop), cls.headings)

    def run(self, dry_run: bool, approval: Approval | None = None) -> Summary:
        """There is no approval on the command line."""
        raise NotImplementedError

    def rows(self) -> Iterator[NamedRow]:
        """Yields the values of each good row. If any row is bad, raises BadFile by the end."""
        first_rows: dict[str, dict[object, int]] = {name: {} for name in self.unique}
        number = 0
        for number, cells in self.cells():
            row = {}
            for name, cell in cells.items():
                try:
                    value = self.readers[name].clean(cell)
                    if name in first_rows and value and (first := first_rows[name].setdefault(value, number)) != number:
                        raise ValueError(f"{quoted(value)} is also in row {first}")
                    row[name] = value
                except ValueError as error:
                    self.add_fault(number, name, str(error))
            if len(row) == len(cells):
                yield number, row
        self.faults.raise_if_any()
        if not (number or self.left_out):
            raise BadFile("The file has no rows to import below its header.")
        self.progress("Checking", 1)

    def cells(self) -> Iterator[NamedRow]:
        """The cells of each row that lines up with the header."""
        positions = {name: self.header.positions[name] for name in self.readers if name in self.header.positions}
        width, named = len(self.header.headings), {*positions.values(), *self.header.ignored}
        fewest = self._fewest_cells()
        for count, (number, cells) in enumerate(self.table.rows()):
            if count % 1000 == 0:
                self.progress("Checking", count / self.table.layout.row_count)
            # In CSV one separator too many or too few shifts values into the wrong columns, where they may look right.
            if not self.table.source.is_workbook and not fewest <= len(cells) <= width:
                counts = f"has {len(cells)} cells where the header has {width}"
                self.faults.add(number, f"{counts}: keep empty cells, and quote a value that contains the separator")
            elif stray := [at for at, cell in enumerate(cells) if cell is not None and at not in named]:
                self.faults.add(number, "has a value, but the column has no name", xl_col_to_name(stray[0]))
            else:
                yield number, {name: cells[at] if at < len(cells) else None for name, at in positions.items()}

    def add_fault(self, number: int, name: str | None, cause: str) -> None:
        self.faults.add(number, cause, name and self.header.heading_of(name))

    def _fewest_cells(self) -> int:
        return len(self.header.headings)
