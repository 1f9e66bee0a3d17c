"""What the admin asks about a file: its encoding, where its table is, and what each of its columns is."""

import itertools
from collections.abc import Mapping
from typing import Any

from django import forms

from operations.importing.columns import IGNORE, Columns, place_of, plain
from operations.importing.layout import DEFAULT_ENCODING, ENCODINGS, MAX_HEADER_ROW, Source
from operations.importing.tables import Table

SAMPLE_ROWS = 3
SAMPLED_WITHIN_ROWS = 100


class Upload(forms.Form):
    file = forms.FileField(help_text="CSV or xlsx.")
    encoding = forms.ChoiceField(
        choices=list(ENCODINGS.items()),
        required=False,
        help_text="For CSV only. If the file is refused or its names look wrong below, choose its language.",
    )
    sheet = forms.CharField(required=False, help_text="Its name. Needed only if a workbook has several tables.")
    header_row = forms.IntegerField(
        min_value=1, max_value=MAX_HEADER_ROW, required=False, help_text="Needed only if the wrong row is taken for it."
    )

    def source(self) -> Source:
        data = self.cleaned_data
        return Source(
            data["file"].name, data["encoding"] or DEFAULT_ENCODING, data["sheet"] or None, data["header_row"]
        )


class Matching(forms.Form):
    """A choice for each column of the file. It is made already for our own names, and for all of a known shop's."""

    def __init__(self, table: Table, columns: Columns, posted: Mapping[str, Any]) -> None:
        super().__init__({})
        self._columns = columns
        self.layout = table.layout
        samples = [cells for _, cells in itertools.islice(table.rows(), SAMPLED_WITHIN_ROWS)]
        undecided = IGNORE if "ignore_others" in posted or columns.ignore_others else ""
        choices = [("", "Choose..."), *((name, name) for name in columns.all), (IGNORE, "Ignore this column")]
        self._places, self.data = {}, {}
        # The page sends each choice with its heading, so it holds for a corrected file whose columns have moved.
        earlier = {posted.get(f"heading-of-{name}"): choice for name, choice in posted.items()}
        self.sent_with: dict[str, str] = {}
        for position, heading in enumerate(table.layout.headings):
            values = [
                str(cell)[:40] for cells in samples for cell in cells[position : position + 1] if cell is not None
            ]
            if heading or values:
                name = f"column-{position}"
                self._places[name] = place_of(position)
                self.fields[name] = forms.ChoiceField(
                    choices=choices,
                    label=heading or f"({place_of(position)})",
                    help_text=" · ".join(values[:SAMPLE_ROWS]),
                )
                own = self.sent_with[f"heading-of-{name}"] = plain(heading)
                choice = posted.get(name) if posted.get(f"heading-of-{name}", own) == own else None
                self.data[name] = choice or earlier.get(own) or columns.named(heading) or undecided

    def clean(self) -> None:
        names = [name for name in self.cleaned_data.values() if name != IGNORE]
        if self.errors:
            self.add_error(None, "Say what each marked column is, or ignore it.")
        if missing := self._columns.missing_from(names):
            self.add_error(None, f"Still needed: {', '.join(missing)}.")
        if twice := sorted({name for name in names if names.count(name) > 1}):
            self.add_error(None, f"Chosen for two columns: {', '.join(twice)}.")

    @property
    def chosen(self) -> dict[str, str]:
        return {self._places[name]: choice for name, choice in self.cleaned_data.items()}
