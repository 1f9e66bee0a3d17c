"""Moving units between an item's three counts. Always a transaction's last step: it takes the hot lock."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from common.databases import ORDERS, as_array, as_json, query
from orders.line.nudge import nudge_after_commit
from orders.line_items import joined


class Moved(NamedTuple):
    """An order that a guarded update matched."""

    order_sn: str
    status: int
    attempt: int
    units: str  # See UNITS.
    was_paid: bool
    restock: bool
    has_close_at: bool
    shared_row: int | None  # For the outbox alone: see `shared_rows.ROW_JUST_LEFT`.


# SQL over the order `o`, such as "7:2,8:1": each line item's item and units, less those that have come back.
UNITS = joined(lambda li: f"concat({li['goods_id']}, ':', {li['quantity']} - {li['returned']})")

MOVE_UNITS = """
    UPDATE goods SET stock = stock + m.to_stock, frozen_stock = frozen_stock - m.from_frozen,
        sold = sold + m.from_frozen - m.to_stock
    FROM jsonb_to_recordset(%(moves)s) AS m (id bigint, from_frozen bigint, to_stock bigint)
    WHERE goods.id = m.id RETURNING m.to_stock > 0 AND waiting > 0
"""
# A move checks no limit, so unlike `locks` it leaves the drops alone.
LOCK_IN_ORDER = "SELECT id FROM goods WHERE id = ANY (%(ids)s::bigint[]) ORDER BY id FOR NO KEY UPDATE"


def sell(paid: Sequence[Moved]) -> None:
    move(from_frozen=_units(paid), to_stock={})


def release(ended: Sequence[Moved]) -> None:
    """For closed and refunded orders. Paid goods may have shipped, so they return only if that was asked."""
    move(
        from_frozen=_units(order for order in ended if not order.was_paid),
        to_stock=_units(order for order in ended if not order.was_paid or order.restock),
    )


def move(from_frozen: Mapping[int, int], to_stock: Mapping[int, int]) -> None:
    """Units by item id. They leave `frozen_stock` and enter `stock`, and `sold` takes the difference."""
    if ids := sorted(from_frozen.keys() | to_stock.keys()):
        moves = [{"id": id, "from_frozen": from_frozen.get(id, 0), "to_stock": to_stock.get(id, 0)} for id in ids]
        sql = f"{LOCK_IN_ORDER}; {MOVE_UNITS}" if len(ids) > 1 else MOVE_UNITS
        if any(someone_waits for (someone_waits,) in query(ORDERS, sql, ids=as_array(ids), moves=as_json(moves))):
            nudge_after_commit()


def _units(orders: Iterable[Moved]) -> Counter[int]:
    """Without those that an adjustment has taken back: they were counted then."""
    units: Counter[int] = Counter()
    for text, orders_alike in Counter(order.units for order in orders).items():
        for line_item in text.split(","):
            goods_id, kept = map(int, line_item.split(":"))
            units[goods_id] += kept * orders_alike
    return units
