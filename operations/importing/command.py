"""What `import_goods` and `import_users` share."""

import io
import sys
from argparse import ArgumentTypeError
from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser
from django.db import router
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.progress import Progress, TaskID

from common.startup.commands import SeckillCommand
from common.startup.requirements import require
from operations.display import printable
from operations.importing.faults import BadFile, WrongEncoding, quoted
from operations.importing.file_import import FileImport
from operations.importing.files.headers import IGNORE
from operations.importing.files.parsing import open_table
from operations.importing.files.table import DEFAULT_ENCODING, ENCODINGS, MAX_HEADER_ROW, Source
from operations.importing.summary import Summary


def _heading_and_column(text: str) -> tuple[str, str]:
    heading, _, column = text.rpartition("=")
    if not (heading.strip() and column.strip()):
        raise ArgumentTypeError('must be a heading and a column, such as "Sale price=price"')
    return heading, column.strip()


def _row_number(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= MAX_HEADER_ROW):
        raise ArgumentTypeError(f"must be a number from 1 to {MAX_HEADER_ROW}")
    return int(text)


class ImportCommand(SeckillCommand):
    kind: type[FileImport]

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, help="CSV or xlsx")
        parser.add_argument("--dry-run", action="store_true", help="check the file and show how it is read")
        parser.add_argument(
            "--map",
            action="append",
            default=[],
            type=_heading_and_column,
            metavar="HEADING=COLUMN",
            help='read a column of the file as one of ours, such as "Sale price=price"; repeatable',
        )
        parser.add_argument("--ignore", action="append", default=[], metavar="HEADING", help="a column; repeatable")
        parser.add_argument("--ignore-others", action="store_true", help="every column that is not ours or mapped")
        parser.add_argument("--header-row", type=_row_number, metavar="N", help="if the wrong row is taken for it")
        parser.add_argument("--sheet", metavar="NAME", help="of a workbook with several tables")
        encodings = "; ".join(f"{name}: {language.partition(' (')[0]}" for name, language in ENCODINGS.items())
        parser.add_argument("--encoding", default=DEFAULT_ENCODING, help=f"of CSV with no byte order mark. {encodings}")

    def handle(self, *args: Any, file: Path, dry_run: bool, encoding: str, **options: Any) -> None:
        choices = [*options.get("map", ()), *((heading, IGNORE) for heading in options.get("ignore", ()))]
        if len(dict(choices)) < len(set(choices)):
            raise CommandError("A heading is given two meanings by --map and --ignore.")
        source = Source(file.name, encoding, options["sheet"], options["header_row"])
        require("The import", databases=(router.db_for_write(self.kind.model),))
        try:
            summary = self._import(file, source, dict(choices), dry_run, options)
        except OSError as error:
            raise CommandError(f"Cannot import {file}: {error.strerror or error}") from None
        except WrongEncoding as wrong:
            hint = "Give its language's --encoding, from the list in --help, and check the names with --dry-run."
            raise CommandError(f"Nothing was imported. {wrong.faults[0]} {hint}") from None
        except BadFile as bad:
            if len(bad.faults) > 1:
                self.stderr.write("\n".join(bad.faults))
            raise CommandError(f"Nothing was imported. {bad.faults[0]}") from None
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # A name may be beyond the terminal's encoding.
        if dry_run:
            self._show(summary.preview)
        for change in summary.changes:
            self.stdout.write(printable(f"Item {change.id}: {change}"))
        self.stdout.write("\n".join(summary.lines))
        if dry_run and summary.sale_warning:
            self.stdout.write(printable(summary.sale_warning))
        if unmatched := ", ".join(map(quoted, summary.header.unmatched.values())):
            self.stderr.write(f"Warning: nothing is read from {unmatched}. Use --map to read a column, or --ignore.")

    def _import(
        self, path: Path, source: Source, chosen: dict[str, str], dry_run: bool, options: dict[str, Any]
    ) -> Summary:
        console = Console(stderr=True)
        steps: dict[str, TaskID] = {}
        with path.open("rb") as file, Progress(console=console, disable=not console.is_terminal) as bars:

            def report(step: str, done: float) -> None:
                if step not in steps:
                    steps[step] = bars.add_task(step, total=1)
                bars.update(steps[step], completed=done)

            report("Checking", 0)
            with open_table(file, source, self.kind.columns(chosen), self.kind.max_rows) as table:
                kind = self.kind.for_headings(table.layout.headings)
                columns = kind.columns(chosen, options["ignore_others"])
                return kind(table, columns, report, options.get("open", False)).run(dry_run)

    def _show(self, table: list[list[str]]) -> None:
        widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
        for row in table:
            self.stdout.write("  ".join(map(set_cell_size, row, widths)).rstrip())
