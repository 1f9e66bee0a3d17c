from common.databases import PAYMENTS
from operations.importing.command import ImportCommand
from operations.importing.users import import_users


class Command(ImportCommand):
    help = "Open accounts from a file with the columns id, name and balance. All rows or none."
    database = PAYMENTS
    importer = staticmethod(import_users)
