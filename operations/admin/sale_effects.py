"""What saving an item's or a drop's form does to a sale, which the operator must agree to first."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from django.http import HttpRequest
from django.utils import timezone

from common.batches import grouped
from common.refusals import Code
from operations import display
from operations.admin.editing import Effect
from operations.monitoring.wording import counted
from orders.models import Goods, Line

ITEMS_NAMED = 3


def effects_on_sales(before: Mapping[int, Goods], after: Iterable[Goods]) -> Iterator[Effect]:
    now = timezone.now()
    by_effect = grouped((effect, item) for item in after if (effect := _effect(before.get(item.id), item, now)))
    for effect, items in by_effect.items():
        units, waiting = sum(item.stock for item in items), sum(item.waiting for item in items)
        figures = (
            f"{counted(units, 'unit is', 'units are')} free, and {counted(waiting, 'entry waits', 'entries wait')}."
        )
        yield Effect(f"{named(items)}: {effect}", figures)


def named(items: list[Goods]) -> str:
    more = f" and {len(items) - ITEMS_NAMED} more" if len(items) > ITEMS_NAMED else ""
    return ", ".join(f"“{item.name}”" for item in items[:ITEMS_NAMED]) + more


def may_pause(request: HttpRequest) -> bool:
    return request.user.has_perm("orders.pause_goods")


def _effect(old: Goods | None, item: Goods, now: datetime) -> str | None:
    if _has_ended(item, now):
        if old is None or _has_ended(old, now):
            return None
        what = "the raffle is called off" if item.is_called_off else "the sale ends now"
        return f"{what}, because its end lies in the past. Every waiting entry ends, and cannot be brought back."
    if old and _has_ended(old, now):
        return f"the {'raffle was called off' if old.is_called_off else 'sale had ended'}, and is opened again."
    if item.starts_at and _is_past_its_draw(item, now) and not (old and _is_past_its_draw(old, now)):
        start = display.labelled(item.starts_at)
        return f"the raffle's start, {start}, has passed. It is drawn at once, with no time to enter."
    stops_being_a_raffle = old and old.line == Line.RAFFLE != item.line
    if _is_open(item, now) and (old is None or stops_being_a_raffle or not _is_open(old, now)):
        return f"the sale opens to everyone now, at {display.money(item.price)}."
    return None


def _has_ended(item: Goods, now: datetime) -> bool:
    return item.why_not_on_sale(now) is Code.SALE_ENDED


def _is_past_its_draw(item: Goods, now: datetime) -> bool:
    return item.line == Line.RAFFLE and item.starts_at is not None and item.starts_at <= now


def _is_open(item: Goods, now: datetime) -> bool:
    return item.listed and item.why_not_on_sale(now) is None
