"""Creating and changing items, and putting units on sale."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from common.databases import ORDERS, as_json, query, transactional
from common.refusals import Code, Refusal, key_reused
from orders.models import Goods, StockMovement

TERMS = ("name", "price", "limit_per_user", "max_unpaid_orders", "starts_at", "ends_at", "paused")

SET_TERMS_AND_NO_COUNTS = f"""
    UPDATE goods SET {", ".join(f"{name} = listed.{name}" for name in TERMS)}
    FROM jsonb_populate_recordset(NULL::goods, %(items)s) AS listed WHERE goods.id = listed.id
"""


class Listing(NamedTuple):
    id: int
    terms: Mapping[str, Any]
    opening_stock: int | None = None  # Used only if the item is new.


def goods_not_found(goods_id: int) -> Refusal:
    return Refusal(Code.GOODS_NOT_FOUND, f"There is no item {goods_id}.")


def as_listed(item: Goods | None, listing: Listing) -> Goods:
    """The item with the listing's terms, or a new one. Nothing is saved."""
    goods_id, terms, opening_stock = listing
    if not_terms := terms.keys() - set(TERMS):
        raise ValueError(f"not terms of sale: {sorted(not_terms)}")
    if item is None:
        given = {"name": terms.get("name"), "price": terms.get("price"), "stock": opening_stock}
        if missing := [name for name, value in given.items() if value is None]:
            raise Refusal(Code.INVALID_REQUEST, f"{', '.join(missing)}: required for a new item")
        item = Goods(id=goods_id, stock=opening_stock or 0)
    for name, value in terms.items():
        setattr(item, name, value)
    if item.starts_at and item.ends_at and item.ends_at <= item.starts_at:
        raise Refusal(Code.INVALID_REQUEST, "The sale must end after it starts.")
    return item


def save_item(goods_id: int, terms: Mapping[str, Any], opening_stock: int | None = None) -> tuple[Goods, bool]:
    """Create the item, or change the given TERMS and never its counts. Also returns whether it is new."""
    return save_items([Listing(goods_id, terms, opening_stock)])[0]


@transactional(ORDERS)
def save_items(listings: Sequence[Listing]) -> list[tuple[Goods, bool]]:
    """As `save_item`, for all or none. Items that may be selling are locked last, for one update."""
    by_id = {listing.id: listing for listing in listings}
    existing_ids = set(Goods.objects.filter(id__in=by_id).values_list("id", flat=True))

    new = [as_listed(None, by_id[goods_id]) for goods_id in sorted(by_id.keys() - existing_ids)]
    Goods.objects.bulk_create(new, batch_size=1000)
    StockMovement.objects.bulk_create([StockMovement(goods=item, quantity=item.stock) for item in new], batch_size=1000)

    locked = Goods.objects.select_for_update(no_key=True).filter(id__in=existing_ids).order_by("id")
    changed = [as_listed(item, by_id[item.id]) for item in locked]
    if changed:
        rows = [{name: getattr(item, name) for name in ("id", *TERMS)} for item in changed]
        query(ORDERS, SET_TERMS_AND_NO_COUNTS, items=as_json(rows))
    saved = {item.id: item for item in (*new, *changed)}
    return [(saved[listing.id], listing.id not in existing_ids) for listing in listings]


@transactional(ORDERS)
def restock(goods_id: int, quantity: int, idempotency_key: str | None = None) -> Goods:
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
    StockMovement.objects.create(goods=item, quantity=quantity, idempotency_key=idempotency_key)
    return item
