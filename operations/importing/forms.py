"""What the admin asks about a file: its encoding, and what each of its columns is."""

import itertools
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from django import forms

from operations.importing.columns import IGNORE, Columns, headings_of, place_of
from operations.importing.resources import filled
from operations.importing.sheets import DEFAULT_ENCODING, ENCODINGS, Source

SAMPLE_ROWS = 3
SAMPLED_WITHIN_ROWS = 100


class Upload(forms.Form):
    file = forms.FileField(help_text="CSV or xlsx.")
    encoding = forms.ChoiceField(
        choices=list(ENCODINGS.items()),
        required=False,
        help_text="For CSV only. If the file is refused or its names look wrong below, choose its language.",
    )

    def source(self) -> Source:
        upload = self.cleaned_data["file"]
        return Source(upload.file, upload.name, upload.size, self.cleaned_data["encoding"] or DEFAULT_ENCODING)


class Matching(forms.Form):
    """A choice for each column of the file. Only a heading that is one of our names has it made already."""

    def __init__(self, source: Source, columns: Columns, posted: Mapping[str, Any]) -> None:
        super().__init__({})
        self._columns = columns
        with closing(source.rows(columns)) as rows:
            self.header_row, header = next(rows)
            samples = [cells for _, cells in itertools.islice(rows, SAMPLED_WITHIN_ROWS)]
        choices = [("", "Choose..."), *((name, name) for name in columns.all), (IGNORE, "Ignore this column")]
        self._places, self.data = {}, {}
        for position, heading in enumerate(headings_of(header)):
            values = [str(cells[position])[:40] for cells in samples if filled(cells[position : position + 1])]
            if heading or values:
                name = f"column-{position}"
                self._places[name] = place_of(position)
                self.fields[name] = forms.ChoiceField(
                    choices=choices,
                    label=heading or f"({place_of(position)})",
                    help_text=" · ".join(values[:SAMPLE_ROWS]),
                )
                self.data[name] = posted.get(name, columns.named(heading) or "")

    def clean(self) -> None:
        names = [name for name in self.cleaned_data.values() if name != IGNORE]
        if self.errors:
            self.add_error(None, "Say what each marked column is, or ignore it.")
        if missing := [name for name in self._columns.required if name not in names]:
            self.add_error(None, f"Still needed: {', '.join(missing)}.")
        if twice := sorted({name for name in names if names.count(name) > 1}):
            self.add_error(None, f"Chosen for two columns: {', '.join(twice)}.")

    @property
    def chosen(self) -> dict[str, str]:
        return {self._places[name]: choice for name, choice in self.cleaned_data.items()}
