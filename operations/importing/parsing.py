"""The child process that parses a file. It imports no Django, so that it starts quickly."""

import errno
import os
import pickle
import resource
import sys
from typing import NamedTuple

from operations.importing.cells import Unreadable
from operations.importing.columns import Columns
from operations.importing.faults import BadFile
from operations.importing.layout import Layout, Source

MAX_MEMORY_BYTES = 512 * 2**20
MAX_OUTPUT_BYTES = 256 * 2**20
# Of processor time, which a busy machine does not use up.
BASE_SECONDS, SECONDS_PER_MIB, MAX_SECONDS = 5, 15, 120
MAX_CELL_LENGTH = 500  # More than any column accepts.
PAST_A_LIMIT = 3  # An exit code.

_TOO_LONG = Unreadable(f"is longer than {MAX_CELL_LENGTH} characters")


class Job(NamedTuple):
    source: Source
    columns: Columns
    max_rows: int
    size: int
    input_fd: int
    output_fd: int


def main() -> None:
    job: Job = pickle.load(sys.stdin.buffer)
    _limit(resource.RLIMIT_AS, MAX_MEMORY_BYTES)
    _limit(resource.RLIMIT_FSIZE, MAX_OUTPUT_BYTES)
    _limit(resource.RLIMIT_CPU, min(BASE_SECONDS + SECONDS_PER_MIB * job.size // 2**20, MAX_SECONDS))
    outcome: Layout | BadFile
    try:
        outcome = parse(job)
    except BadFile as bad:
        outcome = bad
    except MemoryError:
        os._exit(PAST_A_LIMIT)
    except OSError as error:
        if error.errno in (errno.EFBIG, errno.ENOMEM):
            os._exit(PAST_A_LIMIT)
        outcome = BadFile(f"The file's rows cannot be kept in the temporary folder: {error.strerror}.")
    pickle.dump(outcome, sys.stdout.buffer)


def parse(job: Job) -> Layout:
    if job.source.is_workbook:
        from operations.importing.workbooks import find_table  # openpyxl is slow to import.
    else:
        from operations.importing.csv_files import find_table

    with open(job.input_fd, "rb", closefd=False) as file, open(job.output_fd, "wb", closefd=False) as output:
        layout, rows = find_table(file, job.source, job.columns)
        for number, cells in rows:
            cells = [_stripped(cell) if isinstance(cell, str) else cell for cell in cells]
            if cells.count(None) == len(cells):
                continue
            if layout.row_count == job.max_rows:
                raise BadFile(f"The file has more than {job.max_rows:,} rows. Split it.")
            pickle.dump((number, cells), output)
            layout.row_count += 1
    return layout


def _stripped(text: str) -> object:
    return _TOO_LONG if len(text) > MAX_CELL_LENGTH else text.strip() or None


def _limit(kind: int, most: int) -> None:
    """With both limits the same, the kernel kills at once and writes no core file."""
    _, inherited = resource.getrlimit(kind)
    most = most if inherited == resource.RLIM_INFINITY else min(most, inherited)
    resource.setrlimit(kind, (most, most))
