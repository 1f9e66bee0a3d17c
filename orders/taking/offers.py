"""Locking items, and reading the facts by which their units are given out."""

from collections.abc import Collection, Sequence

from common.databases import ORDERS, as_array, query_each
from orders.models import Line
from orders.taking.sale_rules import Offer

# An item that cannot sell is not locked, so refusals never queue. One that has ended is: an order placed at
# the last moment may still be committing, and a repeat of its key must find it.
_HAS_STARTED = "starts_at IS NULL OR starts_at <= statement_timestamp()"
CAN_SELL = f"stock > 0 AND NOT paused AND ({_HAS_STARTED})"
# The parameter `early` has the items that some request may buy before their start.
CAN_SELL_DIRECTLY = f"""
    stock > 0 AND NOT paused AND ({_HAS_STARTED} OR id = ANY (%(early)s::bigint[]))
    AND (stock >= smallest_entry) IS NOT TRUE AND line IS DISTINCT FROM '{Line.RAFFLE}'
"""

# The clock is read once, after the wait for the lock. Before a draw, any of a raffle's units may go to an entry.
READ_OFFERS = f"""
    SELECT id, name, price, sku, shipping, stock, frozen_stock, limit_per_user, max_unpaid_orders, paused, starts_at,
        ends_at, (SELECT clock_timestamp()), listed, drop_id, (SELECT limit_per_user FROM drops WHERE id = drop_id),
        %(direct)s AND requires_card,
        %(direct)s AND line IS NOT DISTINCT FROM '{Line.RAFFLE}',
        CASE WHEN NOT %(direct)s THEN NULL WHEN line = '{Line.RAFFLE}' AND drawn_at IS NULL AND waiting > 0 THEN 1
            ELSE smallest_entry END
    FROM goods WHERE id = ANY (%(all_ids)s::bigint[])
"""


def lock_and_read(
    ids: Collection[int], locks: Sequence[str], *, direct: bool = True, **params: object
) -> tuple[set[int], dict[int, Offer]]:
    """Run the statements that lock, then read the items. Returns the ids that were locked, and every item that exists.

    `direct` is false for the orders of a line, which its own entries must not hold back.
    """
    every = as_array(ids)
    *locked, rows = query_each(ORDERS, [*locks, READ_OFFERS], **{"ids": every, **params}, all_ids=every, direct=direct)
    return {goods_id for ids_locked in locked for (goods_id,) in ids_locked}, {row[0]: Offer(*row) for row in rows}
