"""Orders, the ledger or a line's entries for a period, as CSV or xlsx, with totals."""

from operations.exporting.export import Export
from operations.exporting.period import Period, parse_moment
from operations.exporting.tables import ENTRIES, ORDERS, PAYMENTS
from operations.exporting.totals import Totals

__all__ = ["ENTRIES", "ORDERS", "PAYMENTS", "Export", "Period", "Totals", "parse_moment"]
