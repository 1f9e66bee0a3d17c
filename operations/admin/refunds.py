"""Refunding all that is left of an order, and saying what has gone back so far."""

from collections.abc import Iterator

from django import forms
from django.utils.html import format_html, format_html_join

from common.protocol.records import DisputeStatus, RefundSource
from common.refusals import Code, Refusal
from operations.admin import columns
from operations.admin.actions import Confirmation, action, locked, raise_refusal
from operations.display import labelled, money
from operations.timeline import wording
from orders.after_sale.refunds import REVERSED
from orders.models import Order, OrderStatus, Refund
from orders.settling import changes

_ORIGINS: dict[str, str] = {
    RefundSource.SHOP: "the shop",
    RefundSource.PROVIDER: "someone at the provider",
    RefundSource.OUTSIDE: "the shop, by other means",
    RefundSource.LATE_PAYMENT: "Seckill, for a payment that came too late",
}


def cells(row: Refund) -> tuple[str, ...]:
    """For the table on its order's page."""
    state = f"{row.status}: {row.reason}" if row.reason else row.status
    origin = _ORIGINS[row.source] + (f", in adjustment {row.number}" if row.number else "")
    return money(row.amount), state, origin, labelled(row.created_at)


def _money_back(order: Order) -> Iterator[str]:
    amounts = {"refunded": order.refunded, "on its way back": order.refund_pending, "owed": order.refund_owed}
    return (f"{money(amount)} {state}" for state, amount in amounts.items() if amount)


def status(order: Order) -> str:
    """An order stays paid through partial refunds, so its status alone would hide them."""
    partly = ", partly refunded" if order.status == OrderStatus.PAID and 0 < order.refunded < order.amount else ""
    amounts = format_html_join("", '<div class="quiet">{}</div>', zip(_money_back(order)))
    return format_html("{}{}{}", order.get_status_display(), partly, amounts)


def failure_reason(order: Order) -> str:
    return columns.long_text(order.refund_problem or order.failure_reason or "-")


def so_far(order: Order) -> str:
    back = list(_money_back(order))
    if order.disputed_amount:
        back.append(f"{money(order.disputed_amount)} taken by a dispute")
    if returned := wording.units((each.returned, each) for each in order.line_items):
        back.append(f"{returned} returned")
    return f"So far: {', '.join(back)}." if back else "Nothing has gone back so far."


def _has_failed(order: Order) -> bool:
    return bool(order.refund_owed) and order.status in REVERSED


def _what_goes_back(order: Order) -> str:
    if order.dispute == DisputeStatus.OPEN:
        if_won = order.amount - order.refunded - (order.refund_pending or 0)
        return f"Nothing goes back now. If the shop wins the dispute, {money(if_won)} goes back then."
    return f"{money(order.unrefunded)} goes back now."


class RefundForm(Confirmation):
    consequence = "All that is left of each paid order's amount goes back to its buyer. This cannot be undone."
    restock = forms.BooleanField(
        required=False, label="Put the units back on sale", help_text="Leave this off if the goods have shipped."
    )

    def effect_on(self, order: Order) -> str:
        if order.status != OrderStatus.PAID:
            return "It will be skipped, because only a paid order can be refunded."
        kept = wording.units((each.kept, each) for each in order.line_items)
        return f"{_what_goes_back(order)} If you tick the box, {kept or 'nothing'} will go back on sale."


class RetryForm(Confirmation):
    consequence = "Asks payments to try the failed refund again. This cannot be undone."

    def effect_on(self, order: Order) -> str:
        return _what_goes_back(order) if _has_failed(order) else "It will be skipped, because it has no failed refund."


@action("Refund", "refund", confirm=RefundForm, suits=lambda order: order.status == OrderStatus.PAID)
def refund(order: Order, restock: bool) -> str | None:
    order = locked(order)
    if order.paid_at and order.status != OrderStatus.PAID:
        raise Refusal(Code.INVALID_STATE, _earlier_refund(order, restock))
    if order.status != OrderStatus.PAID:
        raise Refusal(Code.INVALID_STATE, f"The order is {order.get_status_display()} and cannot be refunded now.")
    raise_refusal(changes.refund([str(order.order_sn)], restock))
    if order.dispute == DisputeStatus.OPEN:
        return f"Asked to refund what is left once the dispute is decided, {wording.restocking(restock)}."
    return f"Asked to refund {money(order.unrefunded)}, {wording.restocking(restock)}."


@action("Retry the refund", "refund", confirm=RetryForm, suits=_has_failed)
def retry_refund(order: Order) -> str:
    order = locked(order)
    if not _has_failed(order):
        raise Refusal(Code.INVALID_STATE, "It has no failed refund.")
    raise_refusal(changes.refund([str(order.order_sn)]))
    if locked(order).version == order.version:
        raise Refusal(Code.INVALID_STATE, "Its refund has been tried too often. Pay it by other means.")
    return f"Asked to refund {money(order.unrefunded)} again."


def _earlier_refund(order: Order, restock: bool) -> str:
    said = f"A refund {wording.restocking(order.restock)} came first, and that stands."
    if _has_failed(order):
        said += " It failed: use Retry the refund."
    if restock and not order.restock:
        said += " No stock was changed now. To put its units back on sale, take them back on the order's page."
    return said
