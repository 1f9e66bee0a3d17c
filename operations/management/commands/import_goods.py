from common.databases import ORDERS
from operations.importing.command import ImportCommand
from operations.importing.goods import import_goods


class Command(ImportCommand):
    help = "Create or change items from a file with the columns id, name, price and stock. All rows or none."
    database = ORDERS
    importer = staticmethod(import_goods)
