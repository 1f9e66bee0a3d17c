"""Orders and ledger entries of a period as CSV, with totals."""

from seckill_project.exporting.export import Export
from seckill_project.exporting.period import Period, parse_moment
from seckill_project.exporting.tables import ORDERS, PAYMENTS
from seckill_project.exporting.totals import Totals

__all__ = ["ORDERS", "PAYMENTS", "Export", "Period", "Totals", "parse_moment"]
