import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from django.core.management import CommandError, CommandParser

from common.databases import PAYMENTS
from common.startup.commands import SeckillCommand
from common.startup.requirements import require
from operations.display import counted
from operations.exporting import EXPORTS, FORMATS, Period, payouts, period_of_options
from payments.providers import provider, takes_cards


class Command(SeckillCommand):
    help = "Write a period's rows as CSV, xlsx or JSON Lines, and their totals to standard error."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("table", choices=[*EXPORTS, payouts.NAME])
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
            "--no-addresses", action="store_true", help="leave addresses and metadata out of line items and picking"
        )
        parser.add_argument("--format", choices=FORMATS, help="by default the ending of FILE, or else csv")
        parser.add_argument(
            "--output",
            type=Path,
            metavar="FILE",
            help="instead of standard output; in a folder, the file is named by its period",
        )

    def handle(self, *args: Any, table: str, start: str | None, end: str | None, **options: Any) -> None:
        period = period_of_options(start, end)
        self.stderr.style_func = None  # Totals are not errors.
        if table == payouts.NAME:
            self._export_payouts(period, options)
        else:
            self._export_table(table, period, options)

    def _export_table(self, table: str, period: Period, options: dict[str, Any]) -> None:
        export = EXPORTS[table].narrowed(options["user"], options["item"], not options["no_addresses"])
        if export.goods_id is not None and not export.has_item:
            raise CommandError(f"The {table} export knows no items, so it takes no --item.")
        require("The export", databases=(export.table.database,))
        totals = export.no_totals()
        output = self._write(table, period, lambda kind: export.file(kind, period, totals), options)
        lines = (f"{each.name}: {each.amount} in {counted(each.rows, 'row')}" for each in totals.lines())
        self._report(f"{table.capitalize()} {period}{export.unit}", lines, output)

    def _export_payouts(self, period: Period, options: dict[str, Any]) -> None:
        if options["user"] is not None or options["item"] is not None:
            raise CommandError("A payout is exported whole, so it takes no --user or --item.")
        if not takes_cards():
            raise CommandError("SECKILL_PAYMENT_PROVIDER is balance, so there are no payouts.")
        require("The export", databases=(PAYMENTS,))
        export = payouts.Payouts(provider())
        output = self._write(payouts.NAME, period, lambda kind: export.file(kind, period), options)
        self._report(f"Payouts {period}", export.lines, output)
        if export.unbalanced:
            raise CommandError(f"The rows of these payouts do not add up to them: {', '.join(export.unbalanced)}.")

    def _write(
        self, name: str, period: Period, pieces: Callable[[str], Iterable[bytes]], options: dict[str, Any]
    ) -> Path | None:
        """Returns the file that it wrote, or None for standard output."""
        output = Path(options["output"]) if options.get("output") else None
        ending = output.suffix.lower().removeprefix(".") if output else ""
        kind = options.get("format") or (ending if ending in FORMATS else "csv")
        if output and output.is_dir():
            output /= f"{name}-{period.in_file_name()}.{kind}"
        if kind == "xlsx" and not output and sys.stdout.isatty():
            raise CommandError("A workbook needs --output FILE.")
        try:
            with _opened(output) as file:
                file.writelines(pieces(kind))
                file.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            failure = f"Cannot write {output}" if output else "The export is incomplete"
            raise CommandError(f"{failure}: {error.strerror}.") from None
        return output

    def _report(self, heading: str, lines: Iterable[str], output: Path | None) -> None:
        self.stderr.write(f"{heading}:")
        for line in lines:
            self.stderr.write(f"  {line}")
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
