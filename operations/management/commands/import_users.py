from operations.importing.command import ImportCommand
from operations.importing.users import UsersImport


class Command(ImportCommand):
    help = "Open accounts from a file with the columns id, name and balance. All rows or none."
    kind = UsersImport
