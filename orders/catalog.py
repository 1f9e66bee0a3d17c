"""Creating and changing items, and putting units on sale."""

from collections.abc import Mapping
from typing import Any

from common.databases import ORDERS, transactional
from common.refusals import Code, Refusal, key_reused
from orders.models import Goods, StockMovement

TERMS = ("name", "price", "limit_per_user", "max_unpaid_orders", "starts_at", "ends_at", "paused")


def goods_not_found(goods_id: int) -> Refusal:
    return Refusal(Code.GOODS_NOT_FOUND, f"There is no item {goods_id}.")


@transactional(ORDERS)
def save_item(goods_id: int, terms: Mapping[str, Any], opening_stock: int | None = None) -> tuple[Goods, bool]:
    """Create the item, or change the given TERMS and never its counts. Also returns whether it is new."""
    if not_terms := terms.keys() - set(TERMS):
        raise ValueError(f"not terms of sale: {sorted(not_terms)}")
    item = _locked(goods_id)
    created = item is None
    if item is None:
        given = {"name": terms.get("name"), "price": terms.get("price"), "stock": opening_stock}
        if missing := [name for name, value in given.items() if value is None]:
            raise Refusal(Code.INVALID_REQUEST, f"{', '.join(missing)}: required for a new item")
        item = Goods(id=goods_id, stock=opening_stock or 0)
    for name, value in terms.items():
        setattr(item, name, value)
    if item.starts_at and item.ends_at and item.ends_at <= item.starts_at:
        raise Refusal(Code.INVALID_REQUEST, "The sale must end after it starts.")
    if created:
        item.save(force_insert=True)
        StockMovement.objects.create(goods=item, quantity=item.stock)
    else:
        item.save(update_fields=list(terms))
    return item, created


@transactional(ORDERS)
def restock(goods_id: int, quantity: int, idempotency_key: str | None = None) -> Goods:
    """Add units, or withdraw unsold ones if `quantity` is negative."""
    item = _locked(goods_id)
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


def _locked(goods_id: int) -> Goods | None:
    return Goods.objects.select_for_update(no_key=True).filter(id=goods_id).first()
