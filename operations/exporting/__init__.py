"""Orders, their line items, the ledger or entries for a period, as CSV, xlsx or JSON Lines, with totals."""

from operations.exporting.export import Export
from operations.exporting.formats import FORMATS
from operations.exporting.period import Period, parse_moment
from operations.exporting.tables import ENTRIES, EXPORTS, LINE_ITEMS, ORDERS, PAYMENTS
