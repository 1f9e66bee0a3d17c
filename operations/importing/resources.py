"""The columns of each kind of file, and reading a file's rows through them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from common import limits, values
from operations.importing import widgets
from operations.importing.columns import Columns, Header, place_of
from operations.importing.faults import BadFile, Faults, quoted
from operations.importing.numbers import half_width
from operations.importing.sheets import Source

# Takes the name of a step, and how much of it is done, from 0 to 1.
Progress = Callable[[str, float], None]

# Also the forms that `read_moment` refuses: 1/3/40, 1 March 2040, March 1, 2040, 3月1日, 9:00 and 9am.
_HOLDS_A_TIME = re.compile(
    r"\b\d{1,4}([-/.])\d\d?\1\d{1,4}(?!\d)|\d月\d|\b\d\d?:\d\d|\b\d\d? ?[ap]m\b|^20\d\d[01]\d[0-3]\d(T|$)"
    r"|\b\d\d?\.?[- ][^\W\d]{3,9}\.?[- ]20\d\d\b|\b[^\W\d]{3,9}\.? \d\d?, 20\d\d\b",
    re.IGNORECASE,
)
_LONGEST_TIME = 50  # Beyond it, a text that mentions a time is a description.


class StrictResource:
    """Reads rows and saves none."""

    fields: Mapping[str, widgets.Strict]
    required: Sequence[str]
    max_rows: int

    def __init__(self) -> None:
        self.faults = Faults()
        self.ignored_columns: list[str] = []
        self.unmatched_columns: list[str] = []

    @classmethod
    def columns(cls, chosen: Mapping[str, str] | None = None) -> Columns:
        return Columns(cls.required, [name for name in cls.fields if name not in cls.required], chosen or {})

    def read(self, source: Source, progress: Progress) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yields each good row with its number. If any is bad, raises BadFile by the end."""
        columns = self.columns(source.chosen)
        first_row_of: dict[object, int] = {}
        with closing(source.rows(columns)) as rows:
            header = columns.match(*next(rows))
            self.ignored_columns, self.unmatched_columns = header.ignored, list(header.unmatched.values())
            for number, cells in rows:
                if len(first_row_of) == self.max_rows and filled(cells):
                    raise BadFile(f"The file has more than {self.max_rows:,} rows. Split it.")
                if number > limits.MAX_IMPORT_LINES:
                    raise BadFile(f"The file goes on past row {limits.MAX_IMPORT_LINES:,}. Remove its empty rows.")
                if number % 1000 == 0:
                    progress("Checking", source.file.tell() / source.size)
                if not filled(cells) or not (row := self._clean(number, cells, header, source.is_workbook)):
                    continue
                if (first := first_row_of.setdefault(row["id"], number)) == number:
                    yield number, row
                else:
                    self.faults.add(number, f"{quoted(row['id'])} is also in row {first}", "id")
        self.faults.raise_if_any()
        if not first_row_of:
            raise BadFile("The file has no rows below its header.")
        progress("Checking", 1)

    def _clean(self, number: int, cells: Sequence[object], header: Header, ragged: bool) -> dict[str, Any] | None:
        # In CSV one separator too many or too few shifts values into the wrong columns, where they may look right.
        if not ragged and len(cells) != header.width:
            counts = f"has {len(cells)} cells where the header has {header.width}"
            self.faults.add(number, f"{counts}: keep empty cells, and quote a value that contains the separator")
            return None
        cells = [*cells, *[None] * (header.width - len(cells))]
        for position in (*header.unnamed, *range(header.width, len(cells))):
            if filled([cells[position]]):
                letter = place_of(position).removeprefix("column ")
                self.faults.add(number, "has a value, but the column has no name", letter)
                return None
        if "starts_at" in self.fields and "starts_at" not in header.positions:
            _refuse_unmatched_times(number, cells, header)
        row = {}
        for name, widget in self.fields.items():
            if name in header.positions:
                try:
                    row[name] = widget.clean(cells[header.positions[name]])
                except ValueError as error:
                    self.faults.add(number, str(error), name)
        return row if len(row) == len(header.positions) else None


def filled(cells: Sequence[object]) -> bool:
    return any(cell is not None and str(cell).strip() for cell in cells)


def _refuse_unmatched_times(number: int, cells: Sequence[object], header: Header) -> None:
    """If such a column is the start, ignoring it would open the sale at once."""
    for position, heading in header.unmatched.items():
        text = half_width(str(cells[position]).strip())
        if len(text) <= _LONGEST_TIME and _HOLDS_A_TIME.search(text):
            raise BadFile(
                f"Row {number}: the column {quoted(heading)} holds a time, and the file has no starts_at. "
                'Say what it is with --map "HEADING=COLUMN", or leave it out with --ignore "HEADING".'
            )


class GoodsResource(StrictResource):
    required = ("id", "name", "price", "stock")
    max_rows = limits.MAX_IMPORT_ITEMS
    fields = {
        "id": widgets.Count(values.GoodsId),
        "name": widgets.Text(values.Name),
        "price": widgets.Money(values.Price),
        "stock": widgets.Count(values.Stock),
        "limit_per_user": widgets.Count(values.BuyerLimit, if_empty=None),
        "max_unpaid_orders": widgets.Count(values.BuyerLimit, if_empty=None),
        "starts_at": widgets.Time(values.Moment, if_empty=None),
        "ends_at": widgets.Time(values.Moment, if_empty=None),
        "paused": widgets.YesOrNo(bool, if_empty=False),
        "listed": widgets.YesOrNo(bool, if_empty=True),
        "drop_id": widgets.Count(values.GoodsId, if_empty=None),
        "line": widgets.KindOfLine(str, if_empty=None),
    }


class UsersResource(StrictResource):
    required = ("id", "balance")
    max_rows = limits.MAX_IMPORT_USERS
    fields = {
        "id": widgets.Identifier(values.UserIdText),
        "name": widgets.Text(values.Text, if_empty=""),
        "balance": widgets.Money(values.OpeningBalance),
    }
