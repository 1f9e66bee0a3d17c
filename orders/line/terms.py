"""Which changes of an item's terms its line allows, and when it gets a seed."""

import secrets
from datetime import datetime

from common.refusals import Code, Refusal
from orders.models import Entry, Goods, Line
from orders.numbers import first_order_sn_at


def apply_change(before: Goods, item: Goods, now: datetime) -> None:
    """Refuse a change that would spoil a draw or strand entries. Otherwise give `item` the seed that it needs."""
    if item.line not in (None, *Line.values):
        raise Refusal(Code.INVALID_REQUEST, 'line: must be "raffle", "waitlist" or null')
    if item.line == Line.RAFFLE and item.starts_at is None:
        raise Refusal(Code.INVALID_REQUEST, "A raffle needs a start, which is the time of its draw.")
    if obstacle := _obstacle(before, item, now):
        raise Refusal(Code.INVALID_STATE, obstacle)

    if item.line != Line.RAFFLE:
        item.secret_seed = item.draw_seed  # A draw that took place stays open to checking.
    elif item.secret_seed is None or (item.drawn_at and (before.line, before.starts_at) != (item.line, item.starts_at)):
        item.secret_seed, item.drawn_at = secrets.token_hex(32), None


def _obstacle(before: Goods, item: Goods, now: datetime) -> str | None:
    has_entries = item.entries_in_draw or item.entries_by_arrival
    if item.drop_id != before.drop_id and item.waiting:
        return "The drop cannot change while entries wait: a buyer could then have two in one drop."
    if item.line != before.line:
        if item.waiting or (item.entries_in_draw and not item.drawn_at):
            return "The line cannot change while entries wait. Ending the sale ends them."
        if item.line == Line.RAFFLE and has_entries:
            return "An item that has had a line of entries cannot become a raffle. Make a new item."
    elif item.line == Line.RAFFLE and has_entries and item.starts_at and item.starts_at != before.starts_at:
        if item.drawn_at or (before.starts_at and before.starts_at <= now):
            return "The raffle's start has passed, so it cannot change."
        if item.starts_at <= now and _was_entered_since(item, item.starts_at):
            return "The raffle cannot start earlier than its entries were made."
    return None


def _was_entered_since(item: Goods, moment: datetime) -> bool:
    return Entry.objects.filter(goods=item, entry_id__gte=first_order_sn_at(moment), created_at__gte=moment).exists()
