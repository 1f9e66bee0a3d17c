"""Which changes of an item's terms its line allows, and when it gets a seed."""

import secrets
from datetime import datetime, timedelta

from django.conf import settings

from common.refusals import Code, Refusal
from orders.models import Entry, Goods, Line
from orders.models.goods import DrawRule
from orders.numbers import first_order_sn_at

CLOCK_SLACK = timedelta(minutes=1)  # By which the "now" of a caller may be ahead of the database's.
DRAW_FIELDS = ("secret_seed", "draw_rule", "entries_hash", "draw_round", "draw_beacon", "drawn_at")


def apply_change(before: Goods, item: Goods, now: datetime) -> None:
    """Refuse a change that would spoil a draw or strand entries. Otherwise give `item` the seed that it needs."""
    if item.line not in (None, *Line.values):
        raise Refusal(Code.INVALID_REQUEST, 'line: must be "raffle", "waitlist" or null')
    if item.line == Line.RAFFLE and item.starts_at is None:
        raise Refusal(Code.INVALID_REQUEST, "A raffle needs a start, which is the time of its draw.")
    if item.is_called_off:
        item.ends_at = _time_of_calling_off(before, item, now)
    if obstacle := _obstacle(before, item, now):
        raise Refusal(Code.INVALID_STATE, obstacle)

    is_rescheduled = (before.line, before.starts_at) != (item.line, item.starts_at)
    if item.line != Line.RAFFLE:
        if not item.drawn_at:  # A draw that took place stays open to checking.
            item.secret_seed = item.entries_hash = item.draw_round = None
    elif item.secret_seed is None or (_has_closed(item) and is_rescheduled):
        item.secret_seed = secrets.token_hex(32)
        item.draw_rule = DrawRule.BEACON.value if settings.DRAND_URL else DrawRule.SEALED.value
        item.entries_hash = item.draw_round = item.draw_beacon = item.drawn_at = None


def _has_closed(item: Goods) -> bool:
    return bool(item.entries_hash or item.drawn_at)


def _time_of_calling_off(before: Goods, item: Goods, now: datetime) -> datetime | None:
    """An end before the start is a mistake, unless it ends a raffle that has not started, and ends it now."""
    is_the_same_raffle = before.line == item.line == Line.RAFFLE and before.starts_at == item.starts_at
    if is_the_same_raffle and item.starts_at and item.ends_at and item.ends_at <= now + CLOCK_SLACK:
        if before.is_called_off:
            return before.ends_at
        if now < item.starts_at and not _has_closed(item):
            return min(item.ends_at, now)
    raise Refusal(Code.INVALID_REQUEST, "The sale must end after it starts.")


def _obstacle(before: Goods, item: Goods, now: datetime) -> str | None:
    has_entries = item.entries_in_draw or item.entries_by_arrival
    if item.drop_id != before.drop_id and item.waiting:
        return "The drop cannot change while entries wait: a buyer could then have two in one drop."
    if before.is_called_off and not item.is_called_off and item.waiting:
        return "The raffle was called off, and its entries are still being ended. Try again in a moment."
    if item.line != before.line:
        if item.waiting:
            return "The line cannot change while entries wait. Ending the sale ends them."
        if item.entries_in_draw and not item.drawn_at:
            return "The line cannot change until the raffle is drawn."
        if item.line == Line.RAFFLE and has_entries:
            return "An item that has had a line of entries cannot become a raffle. Make a new item."
    elif item.line == Line.RAFFLE and has_entries and item.starts_at and item.starts_at != before.starts_at:
        if _has_closed(item) or (before.starts_at and before.starts_at <= now):
            return "The raffle's start has passed, so it cannot change."
        if item.starts_at <= now and _was_entered_since(item, item.starts_at):
            return "The raffle cannot start earlier than its entries were made."
    return None


def _was_entered_since(item: Goods, moment: datetime) -> bool:
    return Entry.objects.filter(goods=item, entry_id__gte=first_order_sn_at(moment), created_at__gte=moment).exists()
