"""What buyers already hold, summed from their orders while the item and its drop are locked."""

import time
from collections import Counter
from collections.abc import Collection, Sequence

from common.databases import ORDERS, as_array, query
from common.refusals import Code, Refusal
from orders.line_items import HELD_UNITS, LINE_ITEMS
from orders.taking.sale_rules import Offer, naming, over_a_limit

LONG_HISTORY = 500  # Orders. Fewer are summed in well under a millisecond.
PAUSE_PER_ORDER_SECONDS = 0.00002  # About fifty times what it costs to sum one.

# Orders for other items are gathered under NULL: they count only towards the length of the history.
COUNT_HOLDINGS = f"""
    SELECT buyer, item, (SELECT drop_id FROM goods WHERE id = item), units, unpaid, orders FROM (
        SELECT buyer,
            CASE WHEN li.goods_id = ANY (%(ids)s::bigint[])
                OR li.goods_id = ANY (ARRAY(SELECT id FROM goods WHERE drop_id = ANY (%(drop_ids)s::bigint[])))
            THEN li.goods_id END AS item,
            sum({HELD_UNITS}) AS units, count(*) FILTER (WHERE o.paid_at IS NULL) AS unpaid, count(*) AS orders
        FROM unnest(%(buyers)s::text[]) AS buyer,
            LATERAL (SELECT * FROM orders WHERE user_id = buyer OFFSET 0) AS o, {LINE_ITEMS}
        GROUP BY 1, 2
    ) AS held
"""

Units = Sequence[tuple[Offer, int]]  # Each item once, with the units that a buyer gains, or gives back if negative.


class Holdings:
    """What one batch's buyers hold, summed once for each however many requests they made."""

    def __init__(self, user_ids: Collection[str], offers: Collection[Offer]) -> None:
        self._of_item: dict[tuple[str, int], int] = {}
        self._of_drop: dict[tuple[str, int | None], int] = {}
        self._unpaid_orders: dict[tuple[str, int], int] = {}  # Never paid, closed ones included.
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
            self._of_item[user_id, goods_id], self._unpaid_orders[user_id, goods_id] = units, unpaid
            self._of_drop[user_id, drop_id] = self._of_drop.get((user_id, drop_id), 0) + units
            self.orders_read[user_id] += orders

    def over_a_limit(self, user_id: str, change: Units) -> Refusal | None:
        """Only a gain can pass a limit, so a swap within a drop is not judged by the drop's."""
        for offer, units in change:
            if units <= 0:
                continue
            of_item = self._of_item.get((user_id, offer.id), 0) + units
            of_drop = 0
            if offer.drop_limit and (gain := sum(n for other, n in change if other.drop_id == offer.drop_id)) > 0:
                of_drop = self._of_drop.get((user_id, offer.drop_id), 0) + gain
            if refusal := over_a_limit(of_item, offer.limit_per_user, of_drop, offer.drop_limit):
                return naming(offer.id, refusal)
        return None

    def too_many_unpaid(self, user_id: str, wanted: Units) -> Refusal | None:
        for offer, _ in wanted:
            if (most := offer.max_unpaid_orders) and self._unpaid_orders.get((user_id, offer.id), 0) >= most:
                return Refusal(Code.LIMIT_REACHED, f"A buyer may leave {most} orders unpaid.", goodsId=offer.id)
        return None

    def add(self, user_id: str, change: Units, unpaid_orders: int = 0) -> None:
        for offer, units in change:
            item, drop = (user_id, offer.id), (user_id, offer.drop_id)
            self._of_item[item] = self._of_item.get(item, 0) + units
            self._of_drop[drop] = self._of_drop.get(drop, 0) + units
            self._unpaid_orders[item] = self._unpaid_orders.get(item, 0) + unpaid_orders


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
