"""Finding the header row, and matching it to a resource's columns: by their exact names, or as the user chose."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from openpyxl.utils import get_column_letter

from operations.importing.faults import BadFile, quoted

HEADER_WITHIN_ROWS = 20  # Room for a title and export details.
MAX_COLUMNS = 500  # The admin asks about each.
IGNORE = "-"

Place = TypeVar("Place")


@dataclass(frozen=True)
class Header:
    positions: dict[str, int]
    unnamed: list[int]
    width: int
    ignored: list[str]
    unmatched: dict[int, str] = field(default_factory=dict)  # Those of `ignored` that nobody chose to ignore.


@dataclass(frozen=True)
class Columns:
    required: Sequence[str]
    optional: Sequence[str]
    # From a heading, or a place such as "column E", to one of these columns or to IGNORE.
    chosen: Mapping[str, str] = field(default_factory=dict)

    @property
    def all(self) -> list[str]:
        return [*self.required, *self.optional]

    def named(self, heading: object) -> str | None:
        return next((name for name in self.all if _plain(name) == _plain(heading)), None)

    def are_named_in(self, cells: Sequence[object]) -> bool:
        return len(set(map(_plain, cells)) & set(map(_plain, (*self.all, *self.chosen)))) >= 2

    def headers(self, rows: Iterable[tuple[Place, Sequence[object]]]) -> list[Place]:
        """The rows that name two columns. Failing those, the rows with enough words for the user to match."""
        rows = list(rows)
        return [place for place, cells in rows if self.are_named_in(cells)] or [
            place for place, cells in rows if sum(map(_has_letters, cells)) >= len(self.required)
        ]

    def not_found(self) -> BadFile:
        names = ", ".join(self.required)
        return BadFile(f"None of the first {HEADER_WITHIN_ROWS} rows is a header with the columns {names}.")

    def match(self, row: int, cells: Sequence[object]) -> Header:
        headings = headings_of(cells)
        chosen = {_plain(heading): name for heading, name in self.chosen.items()}
        positions: dict[str, int] = {}
        unnamed, ignored, unmatched, faults = [], [], {}, self._wrong_choices(row, headings)
        for position, heading in enumerate(headings):
            choice = chosen.get(_plain(place_of(position))) or chosen.get(_plain(heading))
            if (name := self.named(choice or heading)) in positions:
                both = f"{quoted(headings[positions[name]])} and {quoted(heading)}"
                faults.append(f"Row {row}: the column {name} appears twice, as {both}: ignore one")
            elif name:
                positions[name] = position
            elif heading or choice:
                ignored.append(heading or place_of(position))
                if not choice:
                    unmatched[position] = heading
            else:
                unnamed.append(position)
        for name in self.required:
            if name not in positions:
                faults.append(f"Row {row}: the column {name} is missing")
        if faults:
            if unmatched:
                others = ", ".join(map(quoted, unmatched.values()))
                faults[-1] += f'. Not matched: {others}. Match one with --map "HEADING=COLUMN".'
            raise BadFile(*faults)
        return Header(positions, unnamed, len(cells), ignored, unmatched)

    def _wrong_choices(self, row: int, headings: list[str]) -> list[str]:
        present = {*map(_plain, headings), *(_plain(place_of(position)) for position in range(len(headings)))}
        absent = [heading for heading in self.chosen if _plain(heading) not in present]
        unknown = [name for name in self.chosen.values() if name != IGNORE and not self.named(name)]
        return [
            *(f"Row {row}: there is no column {quoted(heading)} to match or ignore" for heading in absent),
            *(f"{quoted(name)} is none of the columns {', '.join(self.all)}" for name in unknown),
        ]


def headings_of(cells: Sequence[object]) -> list[str]:
    if len(cells) > MAX_COLUMNS:
        raise BadFile(f"The file has more than {MAX_COLUMNS} columns. Remove those that are not needed.")
    return ["" if cell is None else str(cell).strip() for cell in cells]


def place_of(position: int) -> str:
    return f"column {get_column_letter(position + 1)}"


def _plain(name: object) -> str:
    """`Limit per user`, `limitPerUser` and `limit_per_user` are one name."""
    return re.sub(r"[\W_]", "", str(name)).casefold() or str(name).strip()


def _has_letters(cell: object) -> bool:
    return isinstance(cell, str) and any(map(str.isalpha, cell))
