from typing import Any

from django.core.management import CommandParser

from common.startup.commands import SeckillCommand
from operations import draw_check


class Command(SeckillCommand):
    help = "Check a raffle's draw from the public routes alone. Needs no key and no database. Exits 1 if it fails."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("item", type=int, metavar="ITEM", help="the item's id")
        parser.add_argument("--url", required=True, help="where the API is, such as https://sale.example.com")
        parser.add_argument("--commitment", metavar="HEX", help="the drawCommitment that was shown before the draw")
        parser.add_argument("--rule", choices=["unsealed", "sealed", "beacon"], help="the drawRule shown before it")
        parser.add_argument("--entries-hash", type=str.lower, metavar="HEX", help="the entriesHash shown at the close")
        parser.add_argument("--round", type=int, metavar="N", help="the drawRound that was shown at the close")
        parser.add_argument("--entry", type=str.lower, metavar="ID", help="an entry whose position to show")

    def handle(self, *args: Any, item: int, url: str, entry: str | None, **options: Any) -> None:
        saved = draw_check.Saved(options["commitment"], options["entries_hash"], options["round"], options["rule"])
        for confirmed in draw_check.verify(url, item, saved, entry):
            self.stdout.write(confirmed)
