"""Orders and ledger entries of a period as CSV, with totals."""

from operations.exporting.export import Export
from operations.exporting.period import Period, parse_moment
from operations.exporting.tables import ORDERS, PAYMENTS
from operations.exporting.totals import Totals

__all__ = ["ORDERS", "PAYMENTS", "Export", "Period", "Totals", "parse_moment"]
