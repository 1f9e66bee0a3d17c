"""What `import_goods` and `import_users` share."""

import io
import sys
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.progress import Progress, TaskID

from common.requirements import require
from operations.display import printable
from operations.importing.columns import IGNORE
from operations.importing.faults import BadFile, quoted
from operations.importing.sheets import DEFAULT_ENCODING, ENCODINGS, Source, WrongEncoding
from operations.importing.summary import Importer, Summary


def _heading_and_column(text: str) -> tuple[str, str]:
    heading, _, column = text.rpartition("=")
    if not (heading.strip() and column.strip()):
        raise ArgumentTypeError('must be a heading and a column, such as "Sale price=price"')
    return heading, column.strip()


class ImportCommand(BaseCommand):
    requires_system_checks = []
    database: str
    importer: Importer

    def add_arguments(self, parser: ArgumentParser) -> None:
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
        encodings = "; ".join(f"{name}: {language.partition(' (')[0]}" for name, language in ENCODINGS.items())
        parser.add_argument("--encoding", default=DEFAULT_ENCODING, help=f"of CSV with no byte order mark. {encodings}")

    def handle(self, *args: Any, file: Path, dry_run: bool, encoding: str, **options: Any) -> None:
        choices = [*options.get("map", ()), *((heading, IGNORE) for heading in options.get("ignore", ()))]
        if len(dict(choices)) < len(set(choices)):
            raise CommandError("A heading is given two meanings by --map and --ignore.")
        require("The import", databases=(self.database,))
        try:
            summary = self._import(file, dry_run, encoding, dict(choices))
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
        if unmatched := ", ".join(map(quoted, summary.unmatched_columns)):
            self.stderr.write(f"Warning: nothing is read from {unmatched}. Use --map to read a column, or --ignore.")

    def _import(self, path: Path, dry_run: bool, encoding: str, chosen: dict[str, str]) -> Summary:
        console = Console(stderr=True)
        steps: dict[str, TaskID] = {}
        with path.open("rb") as file, Progress(console=console, disable=not console.is_terminal) as bars:

            def report(step: str, done: float) -> None:
                if step not in steps:
                    steps[step] = bars.add_task(step, total=1)
                bars.update(steps[step], completed=done)

            size = file.seek(0, io.SEEK_END)
            return self.importer(Source(file, path.name, size, encoding, chosen), dry_run, report)

    def _show(self, table: list[list[str]]) -> None:
        widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
        for row in table:
            self.stdout.write("  ".join(map(set_cell_size, row, widths)).rstrip())
