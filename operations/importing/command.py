"""What `import_goods` and `import_users` share."""

import io
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.progress import Progress, TaskID

from common.requirements import require
from operations.importing.faults import BadFile
from operations.importing.sheets import DEFAULT_ENCODING, Source
from operations.importing.summary import Importer, Summary


class ImportCommand(BaseCommand):
    requires_system_checks = []
    database: str
    importer: Importer

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, help="CSV or xlsx")
        parser.add_argument("--dry-run", action="store_true", help="check the file and show how it is read")
        parser.add_argument("--encoding", default=DEFAULT_ENCODING, help="of a CSV file; UTF-8 by default")

    def handle(self, *args: Any, file: Path, dry_run: bool, encoding: str, **options: Any) -> None:
        require("The import", databases=(self.database,))
        try:
            summary = self._import(file, dry_run, encoding)
        except OSError as error:
            raise CommandError(f"Cannot import {file}: {error.strerror or error}") from None
        except BadFile as bad:
            if len(bad.faults) > 1:
                self.stderr.write("\n".join(bad.faults))
            raise CommandError(f"Nothing was imported. {bad.faults[0]}") from None
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # A name may be beyond the terminal's encoding.
        if dry_run:
            self._show(summary.preview)
        self.stdout.write("\n".join(summary.lines))

    def _import(self, path: Path, dry_run: bool, encoding: str) -> Summary:
        console = Console(stderr=True)
        steps: dict[str, TaskID] = {}
        with path.open("rb") as file, Progress(console=console, disable=not console.is_terminal) as bars:

            def report(step: str, done: float) -> None:
                if step not in steps:
                    steps[step] = bars.add_task(step, total=1)
                bars.update(steps[step], completed=done)

            size = file.seek(0, io.SEEK_END)
            file.seek(0)
            return self.importer(Source(file, path.name, size, encoding), dry_run, report)

    def _show(self, table: list[list[str]]) -> None:
        widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
        for row in table:
            self.stdout.write("  ".join(map(set_cell_size, row, widths)).rstrip())
