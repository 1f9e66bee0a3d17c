"""Finding the header row, and matching its names to a resource's columns."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from operations.importing.faults import BadFile, quoted

HEADER_WITHIN_ROWS = 20  # Room for a title and export details.


@dataclass(frozen=True)
class Header:
    positions: dict[str, int]
    unnamed: list[int]
    width: int
    ignored: list[str]


@dataclass(frozen=True)
class Columns:
    required: Sequence[str]
    optional: Sequence[str]

    @property
    def all(self) -> list[str]:
        return [*self.required, *self.optional]

    def are_named_in(self, cells: Sequence[object]) -> bool:
        return len({_plain(cell) for cell in cells} & {_plain(name) for name in self.all}) >= 2

    def not_found(self) -> BadFile:
        names = ", ".join(self.required)
        return BadFile(f"None of the first {HEADER_WITHIN_ROWS} rows is a header with the columns {names}.")

    def match(self, row: int, cells: Sequence[object]) -> Header:
        known = {_plain(name): name for name in self.all}
        positions: dict[str, int] = {}
        unnamed, ignored, faults = [], [], []
        for position, cell in enumerate(cells):
            if (name := known.get(_plain(cell))) in positions:
                faults.append(f"Row {row}: the column {name} appears twice")
            elif name:
                positions[name] = position
            elif cell is None or not str(cell).strip():
                unnamed.append(position)
            else:
                ignored.append(str(cell))
        faults += [f"Row {row}: the column {name} is missing" for name in self.required if name not in positions]
        # Ignoring a misspelt limit or start time would open the sale without it.
        faults += [
            f"Row {row}: the column {quoted(stray)} is unknown: rename it if it means {name}, or else remove it"
            for stray in ignored
            if (name := _lookalike(stray, [name for name in self.all if name not in positions]))
        ]
        if faults:
            raise BadFile(*faults)
        return Header(positions, unnamed, len(cells), ignored)


def _plain(name: object) -> str:
    """`Limit per user`, `limitPerUser` and `limit_per_user` are one name."""
    return re.sub(r"[\W_]", "", str(name)).casefold()


def _lookalike(stray: str, absent: list[str]) -> str | None:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stray).casefold())
    for name in absent:
        stem = name.partition("_")[0].rstrip("s").removesuffix("ed")
        misspelt = difflib.get_close_matches(_plain(stray), [_plain(name)], cutoff=0.75)
        if misspelt or any(word.startswith(stem) for word in words):
            return name
    return None
