import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from django.core.management import CommandError, CommandParser

from common.commands import SeckillCommand
from common.requirements import require
from operations.exporting import EXPORTS, FORMATS, Period, parse_moment


class Command(SeckillCommand):
    help = "Write a period's rows as CSV, xlsx or JSON Lines, and their totals to standard error."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("table", choices=EXPORTS)
        parser.add_argument(
            "--from",
            dest="start",
            metavar="T",
            help="an ISO 8601 date or time, in SECKILL_TIME_ZONE without an offset; or today, or yesterday",
        )
        parser.add_argument("--to", dest="end", metavar="T", help="likewise, and not included")
        parser.add_argument("--user", metavar="ID", help="only this buyer's rows")
        parser.add_argument("--item", type=int, metavar="ID", help="only this item's rows")
        parser.add_argument(
            "--no-addresses", action="store_true", help="leave addresses and metadata out of line items"
        )
        parser.add_argument("--format", choices=FORMATS, help="by default the ending of FILE, or else csv")
        parser.add_argument(
            "--output",
            type=Path,
            metavar="FILE",
            help="instead of standard output; in a folder, the file is named by its period",
        )

    def handle(self, *args: Any, table: str, start: str | None, end: str | None, **options: Any) -> None:
        try:
            period = Period(*(None if text is None else parse_moment(text) for text in (start, end)))
        except ValueError as error:
            raise CommandError(str(error)) from None
        export = EXPORTS[table].narrowed(options["user"], options["item"], not options["no_addresses"])
        if export.goods_id is not None and not export.has_item:
            raise CommandError(f"The {table} export knows no items, so it takes no --item.")
        output = options.get("output") and Path(options["output"])
        ending = output.suffix.lower().removeprefix(".") if output else ""
        kind = options.get("format") or (ending if ending in FORMATS else "csv")
        if output and output.is_dir():
            output /= export.file_name(period, kind)
        if kind == "xlsx" and not output and sys.stdout.isatty():
            raise CommandError("A workbook needs --output FILE.")
        require("The export", databases=(export.table.database,))
        totals = export.no_totals()
        try:
            with _opened(output) as file:
                file.writelines(export.file(kind, period, totals))
                file.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            failure = f"Cannot write {output}" if output else "The export is incomplete"
            raise CommandError(f"{failure}: {error.strerror}.") from None
        self.stderr.style_func = None  # Totals are not errors.
        self.stderr.write(f"{table.capitalize()} {period}{export.unit}:")
        for total in totals.lines():
            self.stderr.write(f"  {total.name}: {total.amount} in {total.rows} row{'' if total.rows == 1 else 's'}")
        if output:
            self.stderr.write(f"Written to {output}")


@contextmanager
def _opened(path: Path | None) -> Iterator[IO[bytes]]:
    """A file gets its name only when it is whole, so a failed export leaves an earlier one as it was."""
    if path is None:
        yield sys.stdout.buffer
    elif path.is_symlink() or (path.exists() and not path.is_file()):  # Such as /dev/stdout.
        with path.open("wb") as file:
            yield file
    else:
        partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
        try:
            with partial.open("xb") as file:
                yield file
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
