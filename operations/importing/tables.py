"""A CSV or xlsx file as numbered rows.

A small file can make a parser take any amount of memory or time. So a child process parses it, under limits that the
kernel enforces, and leaves plain rows of a bounded size in a temporary file.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO

from common import limits
from operations.importing import parsing
from operations.importing.cells import Row, Unreadable
from operations.importing.columns import Columns
from operations.importing.faults import BadFile
from operations.importing.layout import Layout, Source

_MERGED = Unreadable("is merged with the cell above: unmerge them, and give each row its value")


@dataclass(frozen=True)
class Table:
    source: Source
    layout: Layout
    _rows: IO[bytes]

    def rows(self) -> Iterator[Row]:
        """Those below the header that are not empty. Their texts are stripped, and an empty cell is None."""
        self._rows.seek(0)
        for _ in range(self.layout.row_count):
            number, cells = pickle.load(self._rows)
            for position in self.layout.merged_with_above.get(number, ()):
                cells += [None] * (position + 1 - len(cells))
                cells[position] = _MERGED
            yield number, cells


@contextmanager
def open_table(file: IO[bytes], source: Source, columns: Columns, max_rows: int) -> Iterator[Table]:
    size = file.seek(0, os.SEEK_END)
    if size > limits.MAX_IMPORT_BYTES:
        raise BadFile(f"The file is larger than {limits.MAX_IMPORT_BYTES // 2**20} MiB. Split it.")
    if PurePath(source.name).suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise BadFile("Only CSV and xlsx are read. Save the file as one of them.")
    with tempfile.TemporaryFile() as copy, tempfile.TemporaryFile() as rows:
        file.seek(0)
        shutil.copyfileobj(file, copy)  # An upload may be in memory, where the child cannot read it.
        copy.seek(0)
        job = parsing.Job(source, columns, max_rows, size, copy.fileno(), rows.fileno())
        yield Table(source, _parse_in_child(job), rows)


def _parse_in_child(job: parsing.Job) -> Layout:
    child = subprocess.run(
        [sys.executable, "-P", "-c", f"import {parsing.__name__} as parsing; parsing.main()"],
        input=pickle.dumps(job),
        stdout=subprocess.PIPE,
        pass_fds=(job.input_fd, job.output_fd),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if child.returncode < 0 or child.returncode == parsing.PAST_A_LIMIT:
        remedy = "Copy its table into a new workbook, or save it as CSV" if job.source.is_workbook else "Split it"
        raise BadFile(f"Reading the file takes more memory or time than is allowed for its size. {remedy}.")
    child.check_returncode()
    outcome: Layout | BadFile = pickle.loads(child.stdout)
    if isinstance(outcome, BadFile):
        raise outcome
    return outcome
