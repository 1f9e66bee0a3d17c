"""Finding the header row, and matching it to our columns: by their exact names, or as the user chose."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from xlsxwriter.utility import xl_col_to_name

from operations.importing.faults import BadFile, quoted

HEADER_WITHIN_ROWS = 20  # Room for a title and export details.
MAX_COLUMNS = 500  # The admin asks about each.
MAX_HEADING_LENGTH = 200
IGNORE = "-"
_OTHER_NAMES = {"currencycode": "currency"}
_OF_SHOPIFY = ("Handle", "Title")  # Its older header has none of our names.

Place = TypeVar("Place")


@dataclass(frozen=True)
class Header:
    headings: Sequence[str]
    positions: dict[str, int] = field(default_factory=dict)  # By the name of our column.
    ignored: dict[int, str] = field(default_factory=dict)
    unmatched: dict[int, str] = field(default_factory=dict)  # Those of `ignored` that nobody chose to ignore.

    def heading_of(self, name: str) -> str:
        """What the file calls one of our columns."""
        heading = self.headings[position := self.positions[name]] or xl_col_to_name(position)
        return heading if heading.isprintable() and len(heading) <= 40 else quoted(heading)


@dataclass(frozen=True)
class Columns:
    all: Sequence[str]
    required: Sequence[str]  # Each is a name, or a choice such as "id or sku".
    # From a heading, or a place such as "column E", to one of these columns or to IGNORE.
    chosen: Mapping[str, str] = field(default_factory=dict)
    ignore_others: bool = False
    # What a shop's headings mean, unless the user says otherwise.
    known: Mapping[str, str] = field(default_factory=dict)

    @property
    def optional(self) -> list[str]:
        return [name for name in self.all if name not in " or ".join(self.required).split(" or ")]

    def missing_from(self, names: Sequence[str]) -> list[str]:
        return [choice for choice in self.required if set(choice.split(" or ")).isdisjoint(names)]

    def named(self, heading: str) -> str | None:
        meanings = {plain(name): name for name in self.all} | _OTHER_NAMES
        return (meanings | {plain(theirs): name for theirs, name in self.known.items()}).get(plain(heading))

    def find_headers(self, rows: Sequence[tuple[Place, Sequence[object]]], chosen_row: int | None) -> list[Place]:
        """The rows that name two columns. Failing those, the rows with enough words for the user to match."""
        names = set(map(plain, (*self.all, *self.chosen, *_OF_SHOPIFY)))
        texts = [(place, [_heading(cell) for cell in cells if isinstance(cell, str)]) for place, cells in rows]
        found = [place for place, row in texts if len(names.intersection(map(plain, row))) >= 2] or [
            place for place, row in texts if sum(map(_has_letters, row)) >= len(self.required)
        ]
        if not found:
            where = f"Row {chosen_row} is not" if chosen_row else f"None of the first {HEADER_WITHIN_ROWS} rows is"
            raise BadFile(f"{where} a header with the columns {', '.join(self.required)}.")
        return found

    def match(self, row: int, headings: Sequence[str]) -> Header:
        chosen = {plain(heading): name for heading, name in self.chosen.items()}
        header, faults = Header(headings), self._wrong_choices(row, headings)
        for position, heading in enumerate(headings):
            choice = chosen.get(plain(place_of(position))) or chosen.get(plain(heading))
            name = None if choice == IGNORE else self.named(choice or heading)
            if name == IGNORE or (self.known and not choice and name in map(self.named, self.chosen.values())):
                name = None  # Where the user has chosen a column for it, the shop's usual one gives way.
            if name in header.positions:
                both = f"{quoted(headings[header.positions[name]])} and {quoted(heading)}"
                faults.append(f"Row {row}: the column {name} appears twice, as {both}: ignore one")
            elif name:
                header.positions[name] = position
            elif heading or choice:
                header.ignored[position] = heading or place_of(position)
                if not (choice or self.ignore_others):
                    header.unmatched[position] = heading
        faults += [f"Row {row}: the column {name} is missing" for name in self.missing_from([*header.positions])]
        if faults:
            if header.unmatched:
                others = ", ".join(map(quoted, header.unmatched.values()))
                faults[-1] += f'. Not matched: {others}. Match one with --map "HEADING=COLUMN".'
            raise BadFile(*faults)
        return header

    def _wrong_choices(self, row: int, headings: Sequence[str]) -> list[str]:
        present = {*map(plain, headings), *(plain(place_of(position)) for position in range(len(headings)))}
        absent = [heading for heading in self.chosen if plain(heading) not in present]
        unknown = [name for name in self.chosen.values() if name != IGNORE and not self.named(name)]
        return [
            *(f"Row {row}: there is no column {quoted(heading)} to match or ignore" for heading in absent),
            *(f"{quoted(name)} is none of the columns {', '.join(self.all)}" for name in unknown),
        ]


def headings_of(cells: Sequence[object]) -> list[str]:
    check_width(cells)
    return [_heading(cell) for cell in cells]


def check_width(cells: Sequence[object]) -> None:
    if len(cells) > MAX_COLUMNS:
        raise BadFile(f"The file has more than {MAX_COLUMNS} columns. Remove those that are not needed.")


def place_of(position: int) -> str:
    return f"column {xl_col_to_name(position)}"


def _heading(cell: object) -> str:
    return "" if cell is None else str(cell)[:MAX_HEADING_LENGTH].strip()


def plain(name: str) -> str:
    """`Limit per user`, `limitPerUser` and `limit_per_user` are one name."""
    return re.sub(r"[\W_]", "", name).casefold() or name.strip()


def _has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))
