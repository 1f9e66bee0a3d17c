"""Moving units between an item's three counts. Always a transaction's last step: it takes the hot lock."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from common.databases import ORDERS, as_json, query, transactional
from orders.line.nudge import nudge_after_commit


class Moved(NamedTuple):
    """An order that a guarded update matched."""

    order_sn: str
    goods_id: int
    quantity: int
    attempt: int
    status: int
    was_paid: bool
    restock: bool
    has_close_at: bool = False
    shared_message_id: int | None = None  # Only with its first change of status, which counts that row down.


MOVE_UNITS = """
    UPDATE goods SET stock = stock + m.to_stock, frozen_stock = frozen_stock - m.thawed,
        sold = sold + m.thawed - m.to_stock
    FROM jsonb_to_recordset(%(moves)s) AS m (id bigint, thawed bigint, to_stock bigint)
    WHERE goods.id = m.id RETURNING m.to_stock > 0 AND waiting > 0
"""
LOCK_ITEMS = "SELECT id FROM goods WHERE id = ANY (%(ids)s::bigint[]) ORDER BY id FOR NO KEY UPDATE"

ORDERS_ON_LOCKED_ITEMS = """
    WITH wanted AS MATERIALIZED (SELECT order_sn, goods_id FROM orders WHERE order_sn = ANY (%(order_sns)s::uuid[])),
    free AS MATERIALIZED (
        SELECT id FROM goods WHERE id = ANY (ARRAY(SELECT goods_id FROM wanted)) FOR NO KEY UPDATE SKIP LOCKED
    )
    SELECT order_sn::text FROM wanted WHERE goods_id NOT IN (SELECT id FROM free)
"""


def sell(paid: Sequence[Moved]) -> None:
    _move(thawed=paid, to_stock=())


def release(ended: Sequence[Moved]) -> None:
    """For closed and refunded orders. Paid goods may have shipped, so they return only if that was asked."""
    _move(
        thawed=[order for order in ended if not order.was_paid],
        to_stock=[order for order in ended if not order.was_paid or order.restock],
    )


@transactional(ORDERS)
def orders_on_locked_items(order_sns: Iterable[str]) -> set[str]:
    return {order_sn for (order_sn,) in query(ORDERS, ORDERS_ON_LOCKED_ITEMS, order_sns=list(order_sns))}


def _move(thawed: Iterable[Moved], to_stock: Iterable[Moved]) -> None:
    """Units leave `frozen_stock` and enter `stock`; `sold` takes the difference."""
    leaving, entering = _units(thawed), _units(to_stock)
    ids = sorted(leaving.keys() | entering.keys())
    if len(ids) > 1:
        query(ORDERS, LOCK_ITEMS, ids=ids)
    if ids:
        moves = [{"id": id, "thawed": leaving[id], "to_stock": entering[id]} for id in ids]
        if any(someone_waits for (someone_waits,) in query(ORDERS, MOVE_UNITS, moves=as_json(moves))):
            nudge_after_commit()


def _units(orders: Iterable[Moved]) -> Counter[int]:
    units: Counter[int] = Counter()
    for order in orders:
        units[order.goods_id] += order.quantity
    return units
