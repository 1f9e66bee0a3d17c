from common.databases import ORDERS
from operations.importing.command import ImportCommand
from operations.importing.goods import GoodsImport


class Command(ImportCommand):
    help = "Create or change items from a file with the columns id or sku, name, price and stock. All rows or none."
    database = ORDERS
    kind = GoodsImport
