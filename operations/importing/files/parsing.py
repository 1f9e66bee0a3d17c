"""Parsing a file into a table.

A small file can make a parser take any amount of memory or time. So a child process parses it, under limits that the
kernel enforces, and leaves plain rows of a bounded size in a temporary file.
"""

import errno
import os
import pickle
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import IO, NamedTuple

from common import limits
from operations.importing.faults import BadFile
from operations.importing.files.headers import Columns
from operations.importing.files.table import Layout, Source, Table, Unreadable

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
        job = Job(source, columns, max_rows, size, copy.fileno(), rows.fileno())
        yield Table(source, _parse_in_child(job), rows)


def _parse_in_child(job: Job) -> Layout:
    child = subprocess.run(
        [sys.executable, "-P", "-c", f"import {__name__} as parsing; parsing.child_main()"],
        input=pickle.dumps(job),
        stdout=subprocess.PIPE,
        pass_fds=(job.input_fd, job.output_fd),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if child.returncode < 0 or child.returncode == PAST_A_LIMIT:
        remedy = "Copy its table into a new workbook, or save it as CSV" if job.source.is_workbook else "Split it"
        raise BadFile(f"Reading the file takes more memory or time than is allowed for its size. {remedy}.")
    child.check_returncode()
    outcome: Layout | BadFile = pickle.loads(child.stdout)
    if isinstance(outcome, BadFile):
        raise outcome
    return outcome


def child_main() -> None:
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
        from operations.importing.files.workbooks import find_table  # openpyxl is slow to import.
    else:
        from operations.importing.files.csv_files import find_table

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
