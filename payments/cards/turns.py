"""Sharing the provider's queue between items, so that a crowd for one holds up no buyer of another.

Each item has one checkout in each round. An item with none waiting joins the round that is being served.
"""

from collections.abc import Sequence

from common.databases import PAYMENTS, as_json, query
from payments.cards import states
from payments.models import Checkout

# A call that keeps failing stays behind in its round, which says nothing about where the queue is.
FIRST_FREE_TURNS = """
    SELECT kind, item, greatest(
        1,
        (SELECT min(turn) FROM checkout WHERE call = kind AND turn > 0 AND failures = 0),
        (SELECT max(turn) + 1 FROM checkout WHERE call = kind AND goods_id = item AND turn > 0 AND failures = 0)
    ) FROM jsonb_to_recordset(%(queues)s) AS queue (kind text, item bigint)
"""


def give_out(new: Sequence[Checkout]) -> None:
    """Under a `Batch`'s lock, before these checkouts are first saved."""
    queued = [(checkout, call) for checkout in new if (call := states.next_call(checkout))]
    if not queued:
        return
    queues = [{"kind": call, "item": item} for call, item in {(call, each.goods_id) for each, call in queued}]
    free = {(call, item): turn for call, item, turn in query(PAYMENTS, FIRST_FREE_TURNS, queues=as_json(queues))}
    for checkout, call in queued:
        checkout.schedule(call, checkout.created_at)
        checkout.turn = free[call, checkout.goods_id]
        free[call, checkout.goods_id] += 1
