"""Orders, their line items, changes for the warehouse, the ledger or entries for a period, as a file with totals."""

from operations.exporting.export import Export
from operations.exporting.formats import FORMATS
from operations.exporting.period import Period, parse_moment, period_of_options
from operations.exporting.tables import ENTRIES, EXPORTS, ORDERS, PAYMENTS
from operations.exporting.warehouse import LINE_ITEMS, PICKING
