"""What buyers already hold, summed from their orders while the item and its drop are locked."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection

from common.databases import ORDERS, as_array, query
from orders.models import OrderStatus
from orders.sale_rules import Holdings, Offer

LONG_HISTORY = 500  # Orders. Fewer are summed in well under a millisecond.
PAUSE_PER_ORDER_SECONDS = 0.00002  # About fifty times what it costs to sum one.

# Orders for other items are gathered under NULL: they count only towards the length of the history.
COUNT_HOLDINGS = f"""
    SELECT buyer, item, (SELECT drop_id FROM goods WHERE id = item), units, unpaid, orders FROM (
        SELECT buyer,
            CASE WHEN goods_id = ANY (%(ids)s::bigint[])
                OR goods_id = ANY (ARRAY(SELECT id FROM goods WHERE drop_id = ANY (%(drop_ids)s::bigint[])))
            THEN goods_id END AS item,
            coalesce(sum(quantity) FILTER (WHERE status NOT IN ({OrderStatus.CLOSED}, {OrderStatus.REFUNDED})), 0)
                AS units,
            count(*) FILTER (WHERE paid_at IS NULL) AS unpaid, count(*) AS orders
        FROM unnest(%(buyers)s::text[]) AS buyer,
            LATERAL (SELECT goods_id, quantity, status, paid_at FROM orders WHERE user_id = buyer OFFSET 0) AS o
        GROUP BY 1, 2
    ) AS held
"""


class Buyers:
    """The holdings of one batch's buyers, each summed once however many requests they made."""

    def __init__(self, user_ids: Collection[str], offers: Collection[Offer]) -> None:
        self._of_item: dict[tuple[str, int], Holdings] = defaultdict(Holdings)
        self._of_drop: dict[tuple[str, int | None], Holdings] = defaultdict(Holdings)
        self.orders_read: Counter[str] = Counter()
        if not user_ids:
            return
        rows = query(
            ORDERS,
            COUNT_HOLDINGS,
            buyers=as_array(user_ids),
            ids=as_array(offer.id for offer in offers),
            drop_ids=as_array({offer.drop_id for offer in offers if offer.drop_id is not None}),
        )
        for user_id, goods_id, drop_id, units, unpaid, orders in rows:
            self._of_item[user_id, goods_id] = Holdings(units, unpaid)
            self._of_drop[user_id, drop_id].units += units
            self.orders_read[user_id] += orders

    def holdings(self, user_id: str, offer: Offer) -> tuple[Holdings, Holdings | None]:
        """Of the item, and of its drop if that has a limit."""
        of_drop = None if offer.drop_limit is None else self._of_drop[user_id, offer.drop_id]
        return self._of_item[user_id, offer.id], of_drop


class Pacing:
    """Keeps a buyer with a long history from taking up the item's lock.

    Once that history has been summed, the buyer's requests wait in proportion to its length, and are then
    decided together. So limits stay exact, and no count has to be kept up for everyone else.
    """

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def note(self, orders_read: Counter[str]) -> None:
        now = time.monotonic()
        long = {user: now + n * PAUSE_PER_ORDER_SECONDS for user, n in orders_read.items() if n > LONG_HISTORY}
        self._until = {user: until for user, until in self._until.items() if until > now} | long

    def paused(self) -> set[str]:
        now = time.monotonic()
        return {user_id for user_id, until in self._until.items() if until > now}
