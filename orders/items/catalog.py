"""Creating and changing items and drops, and putting units on sale."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Count, Max, Q
from django.utils import timezone

from common import card_tokens, currency, limits
from common.databases import ORDERS, as_json, query, transactional
from common.refusals import Code, Refusal, key_reused
from orders.line import terms as line_terms
from orders.line.nudge import nudge_after_commit
from orders.models import Drop, Goods, Line, StockMovement

TERMS = (
    "name",
    "sku",
    "price",
    "shipping",
    "pay_within_seconds",
    "limit_per_user",
    "max_unpaid_orders",
    "starts_at",
    "ends_at",
    "paused",
    "listed",
    "drop_id",
    "line",
    "requires_card",
)
SHARED_TERMS = tuple(name for name in TERMS if name not in ("name", "sku", "limit_per_user", "drop_id"))
DROP_TERMS = ("name", "limit_per_user")
UNSET: dict[str, Any] = dict.fromkeys(TERMS) | {"paused": False, "listed": True, "requires_card": False}
_SAVED = (*TERMS, *line_terms.DRAW_FIELDS)

SET_TERMS_AND_NO_COUNTS = f"""
    UPDATE goods SET {", ".join(f"{name} = given.{name}" for name in _SAVED)}
    FROM jsonb_populate_recordset(NULL::goods, %(items)s) AS given WHERE goods.id = given.id
"""

MAX_PICKED_ID = limits.MAX_ID // 2  # A rehearsal's items lie above it, and must not give new items 16-digit ids.

# Taken before any row, by whoever picks an id, so that no two pick the same.
LOCK_NEW_IDS = "SELECT pg_advisory_xact_lock(hashtext('seckill new ids'))"


class Listing(NamedTuple):
    id: int | None  # None means the item that has the `sku` of the terms, or else a new one.
    terms: Mapping[str, Any]  # The others keep their values.
    opening_stock: int | None = None  # Used only if the item is new.


def goods_not_found(goods_id: int) -> Refusal:
    return Refusal(Code.GOODS_NOT_FOUND, f"There is no item {goods_id}.")


def drop_not_found(drop_id: int) -> Refusal:
    return Refusal(Code.DROP_NOT_FOUND, f"There is no drop {drop_id}.")


def unknown_drops(drop_ids: Iterable[int | None]) -> set[int]:
    wanted = {drop_id for drop_id in drop_ids if drop_id is not None}
    return wanted - set(Drop.objects.filter(id__in=wanted).values_list("id", flat=True))


def terms_of(drop: Drop) -> dict[str, Any]:
    """What an item takes when it joins. Unset terms are left out, so joining lifts no pause and clears no start."""
    return {name: value for name in SHARED_TERMS if (value := getattr(drop, name)) != UNSET[name]}


def with_ids(listings: Sequence[Listing]) -> list[Listing]:
    """Each with the id that it would be saved under now. Nothing is saved."""
    return _with_free_ids(_matched_by_sku(listings))


def as_listed(item: Goods | None, listing: Listing, drop: Drop | None = None, now: datetime | None = None) -> Goods:
    """The item with the listing's terms, or a new one. `drop` is the one that those terms name. Nothing is saved."""
    goods_id, terms, opening_stock = listing
    _require_known(terms, TERMS)
    inherited = terms_of(drop) if drop and (item is None or item.drop_id != drop.id) else {}
    terms = {**inherited, **terms}
    if item is None:
        given = {"name": terms.get("name"), "price": terms.get("price"), "stock": opening_stock}
        if missing := [name for name, value in given.items() if value is None]:
            raise Refusal(Code.INVALID_REQUEST, f"{', '.join(missing)}: required for a new item")
        # It starts as its drop stands, so that it can also join a raffle that was called off.
        item = Goods(pk=goods_id, stock=opening_stock or 0, **inherited)
    _require_payable(terms)
    before = copy.copy(item)
    for name, value in terms.items():
        setattr(item, name, value)
    item.sku = item.sku or None
    line_terms.apply_change(before, item, now or timezone.now())
    return item


def save_item(
    goods_id: int | None, terms: Mapping[str, Any], opening_stock: int | None = None, made_by: str | None = None
) -> tuple[Goods, bool]:
    """Create the item, or change the given TERMS and never its counts. Also returns whether it is new."""
    return save_items([Listing(goods_id, terms, opening_stock)], made_by)[0]


@transactional(ORDERS)
def save_items(listings: Sequence[Listing], made_by: str | None = None) -> list[tuple[Goods, bool]]:
    """As `save_item`, for all or none. Items that may be selling are locked last, for one update."""
    _lock_new_ids(listing.id for listing in listings)
    listings = _matched_by_sku(listings)
    # Read before ids are picked. If another request then takes a picked id, the insert fails and this runs again.
    existing = set(Goods.objects.filter(id__in=[each.id for each in listings]).values_list("id", flat=True))
    listings = _with_free_ids(listings)
    _require_distinct(listings)
    by_id = {listing.id or 0: listing for listing in listings}

    # An item that joins a drop takes its terms and brings orders, so the drop may neither change nor sell meanwhile.
    drop_ids = {listing.id: drop_id for listing in listings if (drop_id := listing.terms.get("drop_id"))}
    drops = Drop.objects.select_for_update(no_key=True).order_by("id").in_bulk(set(drop_ids.values()))
    if unknown := set(drop_ids.values()) - drops.keys():
        raise Refusal(Code.INVALID_REQUEST, f"dropId: there is no drop {min(unknown)}. Create it first.")
    drop_of = {goods_id: drops[drop_id] for goods_id, drop_id in drop_ids.items()}

    new = [as_listed(None, by_id[id], drop_of.get(id)) for id in sorted(by_id.keys() - existing)]
    Goods.objects.bulk_create(new, batch_size=1000)
    movements = [StockMovement(goods=item, quantity=item.stock, made_by=made_by) for item in new]
    StockMovement.objects.bulk_create(movements, batch_size=1000)

    locked = list(Goods.objects.select_for_update(no_key=True).filter(id__in=existing).order_by("id"))
    joined = {drop_ids[item.id] for item in locked if item.drop_id != drop_ids.get(item.id, item.drop_id)}
    now = _database_time()
    changed = [as_listed(item, by_id[item.id], drop_of.get(item.id), now) for item in locked]
    if changed:
        rows = [{name: getattr(item, name) for name in ("id", *_SAVED)} for item in changed]
        query(ORDERS, SET_TERMS_AND_NO_COUNTS, items=as_json(rows))
    Drop.objects.filter(id__in=joined).update(limit_since=now)
    _require_room(joined | {item.drop_id for item in new if item.drop_id})
    saved = {item.id: item for item in (*new, *changed)}
    return [(saved[goods_id], goods_id not in existing) for goods_id in by_id]


@transactional(ORDERS)
def save_drop(
    drop_id: int | None,
    terms: Mapping[str, Any],
    *,
    for_all: Mapping[str, Any] | None = None,
    sizes: Sequence[Listing] = (),
    call_off: bool = False,
    made_by: str | None = None,
) -> tuple[Drop, bool]:
    """Create the drop or change the given DROP_TERMS, and save its items, all or nothing. Also says if it is new.

    `sizes` are created or changed, and join the drop. The drop keeps the SHARED_TERMS in `for_all`, and each of its
    items gets them, unless its size says otherwise. `call_off` ends the drop's raffles now.
    """
    for_all = for_all or {}
    _require_known(terms, DROP_TERMS)
    _require_known(for_all, SHARED_TERMS)
    _require_payable(for_all)
    _lock_new_ids([drop_id, *(size.id for size in sizes)])
    drop, is_new = _save_drops_row(drop_id, {**terms, **for_all})
    if not (for_all or sizes or call_off):
        return drop, is_new

    sizes = [size._replace(terms={**for_all, **size.terms, "drop_id": drop.id}) for size in _matched_by_sku(sizes)]
    named = {size.id for size in sizes}
    items = Goods.objects.select_for_update(no_key=True).filter(Q(drop_id=drop.id) | Q(id__in=named)).order_by("id")
    saved = save_items([*sizes, *(Listing(item.id, for_all) for item in items if item.id not in named)], made_by)
    if not saved and drop.is_called_off:  # Otherwise its items have checked the period.
        raise Refusal(Code.INVALID_REQUEST, "The sale must end after it starts.")
    if call_off:
        now = _database_time()
        if not (raffles := [item for item, _ in saved if item.line == Line.RAFFLE]):
            raise Refusal(Code.INVALID_STATE, "The drop has no raffle to call off.")
        save_items([Listing(item.id, {"ends_at": min(item.ends_at or now, now)}) for item in raffles])
        if drop.line == Line.RAFFLE:
            drop.ends_at = min(drop.ends_at or now, now)
            drop.save(update_fields=["ends_at"])
    return drop, is_new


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


def _save_drops_row(drop_id: int | None, terms: Mapping[str, Any]) -> tuple[Drop, bool]:
    drop = Drop.objects.select_for_update(no_key=True).filter(id=drop_id).first() if drop_id else None
    if drop is None:
        if "name" not in terms:
            raise Refusal(Code.INVALID_REQUEST, "name: required for a new drop")
        return Drop.objects.create(id=drop_id or next(_free_ids(Drop)), **terms), True
    if terms.get("limit_per_user", drop.limit_per_user) != drop.limit_per_user:
        drop.limit_since = _database_time()
    for name, value in terms.items():
        setattr(drop, name, value)
    drop.save()
    return drop, False


def _require_known(terms: Mapping[str, Any], known: Sequence[str]) -> None:
    if unknown := terms.keys() - set(known):
        raise ValueError(f"not among these terms: {sorted(unknown)}")


def _require_payable(terms: Mapping[str, Any]) -> None:
    if terms.get("price") is not None:
        currency.require_chargeable(terms["price"])
    if terms.get("shipping"):
        currency.require_whole_units(terms["shipping"], "shipping")
    if terms.get("requires_card") and (reason := card_tokens.why_no_saved_cards()):
        raise Refusal(Code.INVALID_REQUEST, f"requiresCard: {reason}")


def _require_room(drop_ids: set[int]) -> None:
    counts = Goods.objects.filter(drop_id__in=drop_ids).values("drop_id").annotate(items=Count("id"))
    for over in counts.filter(items__gt=limits.MAX_DROP_ITEMS):
        detail = f"Drop {over['drop_id']} would have {over['items']} items, and may have {limits.MAX_DROP_ITEMS}."
        raise Refusal(Code.INVALID_REQUEST, detail)


def _require_distinct(listings: Sequence[Listing]) -> None:
    """No item is listed twice, and none takes the SKU of another."""
    for goods_id, count in Counter(listing.id for listing in listings).items():
        if count > 1:
            raise Refusal(Code.INVALID_REQUEST, f"id: item {goods_id} is given twice")
    owners = _owners_of_skus(listings)
    for goods_id, terms, _ in listings:
        if (sku := terms.get("sku")) and owners.setdefault(sku, goods_id) != goods_id:
            raise Refusal(Code.INVALID_REQUEST, f"sku: {sku} belongs to item {owners[sku]}")


def _matched_by_sku(listings: Sequence[Listing]) -> list[Listing]:
    known = _owners_of_skus([listing for listing in listings if listing.id is None])
    return [each._replace(id=each.id or known.get(each.terms.get("sku"))) for each in listings]


def _with_free_ids(listings: Sequence[Listing]) -> list[Listing]:
    free = _free_ids(Goods, [listing.id for listing in listings if listing.id])
    return [each._replace(id=each.id or next(free)) for each in listings]


def _owners_of_skus(listings: Sequence[Listing]) -> dict[str | None, int | None]:
    skus = [sku for listing in listings if (sku := listing.terms.get("sku"))]
    return dict(Goods.objects.filter(sku__in=skus).values_list("sku", "id"))


def _lock_new_ids(ids: Iterable[int | None]) -> None:
    if None in ids:
        query(ORDERS, LOCK_NEW_IDS)


def _free_ids(model: type[Goods | Drop], also_used: Iterable[int] = ()) -> Iterator[int]:
    stored = model.objects.filter(id__lte=MAX_PICKED_ID).aggregate(highest=Max("id"))["highest"] or 0
    highest = max(id for id in (stored, *also_used) if id <= MAX_PICKED_ID)
    yield from range(highest + 1, MAX_PICKED_ID + 1)
    raise Refusal(Code.INVALID_REQUEST, f"id: required, since {MAX_PICKED_ID}, the highest that is picked, is in use")


def _database_time() -> datetime:
    now: datetime = query(ORDERS, "SELECT clock_timestamp()")[0][0]
    return now
