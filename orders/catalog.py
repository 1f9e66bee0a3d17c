"""Creating and changing items and drops, and putting units on sale."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.utils import timezone

from common import currency
from common.databases import ORDERS, as_json, query, transactional
from common.refusals import Code, Refusal, key_reused
from orders.line import terms as line_terms
from orders.line.nudge import nudge_after_commit
from orders.models import Drop, Goods, StockMovement

TERMS = (
    "name",
    "price",
    "limit_per_user",
    "max_unpaid_orders",
    "starts_at",
    "ends_at",
    "paused",
    "listed",
    "drop_id",
    "line",
)
DROP_TERMS = ("name", "limit_per_user")
_SAVED = (*TERMS, "secret_seed", "drawn_at")

SET_TERMS_AND_NO_COUNTS = f"""
    UPDATE goods SET {", ".join(f"{name} = given.{name}" for name in _SAVED)}
    FROM jsonb_populate_recordset(NULL::goods, %(items)s) AS given WHERE goods.id = given.id
"""


class Listing(NamedTuple):
    id: int
    terms: Mapping[str, Any]
    opening_stock: int | None = None  # Used only if the item is new.


def goods_not_found(goods_id: int) -> Refusal:
    return Refusal(Code.GOODS_NOT_FOUND, f"There is no item {goods_id}.")


def drop_not_found(drop_id: int) -> Refusal:
    return Refusal(Code.DROP_NOT_FOUND, f"There is no drop {drop_id}.")


def unknown_drops(drop_ids: Iterable[int | None]) -> set[int]:
    wanted = {drop_id for drop_id in drop_ids if drop_id is not None}
    return wanted - set(Drop.objects.filter(id__in=wanted).values_list("id", flat=True))


def as_listed(item: Goods | None, listing: Listing, now: datetime | None = None) -> Goods:
    """The item with the listing's terms, or a new one. Nothing is saved."""
    goods_id, terms, opening_stock = listing
    if not_terms := terms.keys() - set(TERMS):
        raise ValueError(f"not terms of sale: {sorted(not_terms)}")
    if item is None:
        given = {"name": terms.get("name"), "price": terms.get("price"), "stock": opening_stock}
        if missing := [name for name, value in given.items() if value is None]:
            raise Refusal(Code.INVALID_REQUEST, f"{', '.join(missing)}: required for a new item")
        item = Goods(id=goods_id, stock=opening_stock or 0)
    if "price" in terms:
        currency.require_chargeable(terms["price"])
    before = copy.copy(item)
    for name, value in terms.items():
        setattr(item, name, value)
    if item.starts_at and item.ends_at and item.ends_at <= item.starts_at:
        raise Refusal(Code.INVALID_REQUEST, "The sale must end after it starts.")
    line_terms.apply_change(before, item, now or timezone.now())
    return item


def save_item(
    goods_id: int, terms: Mapping[str, Any], opening_stock: int | None = None, made_by: str | None = None
) -> tuple[Goods, bool]:
    """Create the item, or change the given TERMS and never its counts. Also returns whether it is new."""
    return save_items([Listing(goods_id, terms, opening_stock)], made_by)[0]


@transactional(ORDERS)
def save_items(listings: Sequence[Listing], made_by: str | None = None) -> list[tuple[Goods, bool]]:
    """As `save_item`, for all or none. Items that may be selling are locked last, for one update."""
    by_id = {listing.id: listing for listing in listings}
    drops_now = dict(Goods.objects.filter(id__in=by_id).values_list("id", "drop_id"))
    if unknown := unknown_drops(listing.terms.get("drop_id") for listing in listings):
        raise Refusal(Code.INVALID_REQUEST, f"dropId: there is no drop {min(unknown)}. Create it first.")

    new = [as_listed(None, by_id[goods_id]) for goods_id in sorted(by_id.keys() - drops_now.keys())]
    Goods.objects.bulk_create(new, batch_size=1000)
    movements = [StockMovement(goods=item, quantity=item.stock, made_by=made_by) for item in new]
    StockMovement.objects.bulk_create(movements, batch_size=1000)

    # An item brings its orders into the drop that it joins, so none of that drop's items may sell meanwhile.
    joined = {to for id, old in drops_now.items() if (to := by_id[id].terms.get("drop_id")) and to != old}
    drops = list(Drop.objects.select_for_update(no_key=True).filter(id__in=joined).order_by("id"))
    locked = list(Goods.objects.select_for_update(no_key=True).filter(id__in=drops_now).order_by("id"))
    now = _database_time()
    changed = [as_listed(item, by_id[item.id], now) for item in locked]
    if changed:
        rows = [{name: getattr(item, name) for name in ("id", *_SAVED)} for item in changed]
        query(ORDERS, SET_TERMS_AND_NO_COUNTS, items=as_json(rows))
    Drop.objects.filter(id__in=[drop.id for drop in drops]).update(limit_since=now)
    saved = {item.id: item for item in (*new, *changed)}
    return [(saved[listing.id], listing.id not in drops_now) for listing in listings]


@transactional(ORDERS)
def save_drop(drop_id: int, terms: Mapping[str, Any]) -> tuple[Drop, bool]:
    """Create the drop, or change the given DROP_TERMS. Also returns whether it is new."""
    if not_terms := terms.keys() - set(DROP_TERMS):
        raise ValueError(f"not terms of a drop: {sorted(not_terms)}")
    drop = Drop.objects.select_for_update(no_key=True).filter(id=drop_id).first()
    if drop is None:
        if "name" not in terms:
            raise Refusal(Code.INVALID_REQUEST, "name: required for a new drop")
        return Drop.objects.create(id=drop_id, **terms), True
    if terms.get("limit_per_user", drop.limit_per_user) != drop.limit_per_user:
        drop.limit_since = _database_time()
    for name, value in terms.items():
        setattr(drop, name, value)
    drop.save()
    return drop, False


@transactional(ORDERS)
def restock(goods_id: int, quantity: int, idempotency_key: str | None = None, made_by: str | None = None) -> Goods:
    """Add units, or withdraw unsold ones if `quantity` is negative."""
    item = Goods.objects.select_for_update(no_key=True).filter(id=goods_id).first()
    if item is None:
        raise goods_not_found(goods_id)
    if idempotency_key and (earlier := item.movements.filter(idempotency_key=idempotency_key).first()):
        if earlier.quantity != quantity:
            raise key_reused()
        return item
    if item.stock + quantity < 0:
        raise Refusal(Code.INVALID_STATE, f"Only {item.stock} units are on sale and can be withdrawn.")
    item.stock += quantity
    item.save(update_fields=["stock"])
    StockMovement.objects.create(goods=item, quantity=quantity, idempotency_key=idempotency_key, made_by=made_by)
    if item.waiting:
        nudge_after_commit()
    return item


def _database_time() -> datetime:
    now: datetime = query(ORDERS, "SELECT clock_timestamp()")[0][0]
    return now
