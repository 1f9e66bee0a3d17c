"""Reconciling stock, orders, money and messages, in bounded memory and without stopping a sale."""

from itertools import chain

from common.databases import ORDERS, PAYMENTS, URL_SETTINGS, is_configured
from operations.audit import across, lines, orders_side, payments_side
from operations.audit.report import Report


def audit(limit: int = 1000) -> Report:
    """Check all that this process can see. `limit` bounds the findings kept, not those counted."""
    report = Report(limit)
    if is_configured(ORDERS):
        report.add(chain(orders_side.findings(), lines.findings()))
        report.totals |= orders_side.totals() | lines.totals()
    else:
        report.not_checked.append(f"stock, orders and their charges: {URL_SETTINGS[ORDERS]} is not set")
    if is_configured(PAYMENTS):
        report.add(payments_side.balance_findings())
        report.totals |= payments_side.totals()
    else:
        report.not_checked.append(f"balances and orders' charges: {URL_SETTINGS[PAYMENTS]} is not set")
    if is_configured(ORDERS) and is_configured(PAYMENTS):
        report.add(across.charge_findings())
    return report
