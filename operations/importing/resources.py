"""The columns of each kind of file, and reading a file's rows through them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from types import SimpleNamespace
from typing import Any

from django.core.exceptions import ValidationError
from import_export.fields import Field
from import_export.resources import Resource
from openpyxl.utils import get_column_letter

from common import limits, values
from operations.importing import widgets
from operations.importing.columns import Columns, Header
from operations.importing.faults import BadFile, Faults, quoted
from operations.importing.sheets import Source

# Takes the name of a step, and how much of it is done, from 0 to 1.
Progress = Callable[[str, float], None]


class StrictResource(Resource):
    """Reads rows and saves none: `import_data` would keep every row in memory and write past the services."""

    required: Sequence[str]
    max_rows: int

    def __init__(self) -> None:
        super().__init__()
        self.faults = Faults()
        self.ignored_columns: list[str] = []

    def read(self, source: Source, progress: Progress) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yields each good row with its number. If any is bad, raises BadFile by the end."""
        columns = Columns(self.required, [name for name in self.fields if name not in self.required])
        first_row_of: dict[object, int] = {}
        with closing(source.rows(columns)) as rows:
            header = columns.match(*next(rows))
            self.ignored_columns = header.ignored
            for number, cells in rows:
                if len(first_row_of) == self.max_rows and _filled(cells):
                    raise BadFile(f"The file has more than {self.max_rows:,} rows. Split it.")
                if number > limits.MAX_IMPORT_LINES:
                    raise BadFile(f"The file goes on past row {limits.MAX_IMPORT_LINES:,}. Remove its empty rows.")
                if number % 1000 == 0:
                    progress("Checking", source.file.tell() / source.size)
                if not _filled(cells) or not (row := self._clean(number, cells, header, source.is_workbook)):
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
            if _filled([cells[position]]):
                self.faults.add(number, "has a value, but the column has no name", get_column_letter(position + 1))
                return None
        row = SimpleNamespace()
        try:
            self.import_instance(row, {name: cells[position] for name, position in header.positions.items()})
        except ValidationError as error:
            for column, [cause] in error.message_dict.items():
                self.faults.add(number, cause, column)
            return None
        return vars(row)


def _filled(cells: Sequence[object]) -> bool:
    return any(cell is not None and str(cell).strip() for cell in cells)


class GoodsResource(StrictResource):
    required = ("id", "name", "price", "stock")
    max_rows = limits.MAX_IMPORT_ITEMS

    id = Field("id", widget=widgets.Count(values.GoodsId))
    name = Field("name", widget=widgets.Text(values.Name))
    price = Field("price", widget=widgets.Money(values.Price))
    stock = Field("stock", widget=widgets.Count(values.Stock))
    limit_per_user = Field("limit_per_user", widget=widgets.Count(values.BuyerLimit, if_empty=None))
    max_unpaid_orders = Field("max_unpaid_orders", widget=widgets.Count(values.BuyerLimit, if_empty=None))
    starts_at = Field("starts_at", widget=widgets.Time(values.Moment, if_empty=None))
    ends_at = Field("ends_at", widget=widgets.Time(values.Moment, if_empty=None))
    paused = Field("paused", widget=widgets.YesOrNo(bool, if_empty=False))


class UsersResource(StrictResource):
    required = ("id", "balance")
    max_rows = limits.MAX_IMPORT_USERS

    id = Field("id", widget=widgets.Identifier(values.UserIdText))
    name = Field("name", widget=widgets.Text(values.Text, if_empty=""))
    balance = Field("balance", widget=widgets.Money(values.OpeningBalance))
