from django.core.management import CommandParser

from operations.importing.command import ImportCommand
from operations.importing.shop_exports import AnyGoodsImport


class Command(ImportCommand):
    help = (
        "Create or change items from a file with the columns id or sku, name, price and stock, "
        "or from a product export of Shopify or WooCommerce."
    )
    kind = AnyGoodsImport

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--open", action="store_true", help="do not pause the new items of a shop's export")
