"""Moving the lines: drawing raffles, giving free units to those at the head, and ending entries with the sale."""

import logging
import time

from django.db import close_old_connections

from common.databases import ORDERS, UNAVAILABLE, as_array, query, query_each, transactional
from common.refusals import Code, Refusal
from common.web.batcher import Later
from orders import events, intake
from orders.line import draw, places
from orders.line.leaving import Outcome, finish
from orders.line.nudge import nudger
from orders.locks import lock_items
from orders.models import EntryStatus, tallies

logger = logging.getLogger(__name__)

SERVED_AT_ONCE = 500
SPARE_ENTRIES = 20  # Read beyond the free units, since some may be passed over.
ENDED_AT_ONCE = 1000
TICK_SECONDS = 5  # Then the rest is left to the next tick, so that a worker can stop.

_SOME_WAIT = f"waiting > 0 AND {places.IS_IN_ORDER}"
HAS_ENDED = f"{_SOME_WAIT} AND ends_at <= statement_timestamp()"
CAN_SERVE = f"{_SOME_WAIT} AND {intake.CAN_SELL} AND (ends_at IS NULL OR ends_at > statement_timestamp())"

LINES_WITH_WORK = f"""
    SELECT id, {draw.IS_DUE}, {HAS_ENDED} FROM goods
    WHERE line IS NOT NULL AND (({draw.IS_DUE}) OR ({HAS_ENDED}) OR ({CAN_SERVE})) ORDER BY id
"""

_HEAD = places.head(
    "entry_id, user_id, quantity, turn", f"least(g.stock + {SPARE_ENTRIES}, {SERVED_AT_ONCE})", "g.stock"
)
READ_HEAD = f"""
    SELECT entry_id::text, user_id, quantity FROM goods AS g, LATERAL ({_HEAD}) AS head
    WHERE g.id = ANY (%(ids)s::bigint[]) AND {CAN_SERVE} ORDER BY turn
"""

LOCK_IF_ENDED = f"SELECT id FROM goods WHERE id = %(id)s AND {HAS_ENDED} FOR NO KEY UPDATE"

READ_SOME_WAITING = f"""
    SELECT entry_id::text FROM (SELECT %(id)s::bigint AS id) AS g,
        LATERAL (SELECT entry_id FROM {places.WAITING_FOR_ITEM} ORDER BY quantity, turn LIMIT {ENDED_AT_ONCE}) AS e
"""


def move_lines() -> None:
    """One batch for each line in turn, so that a long line holds up no other."""
    stop_at = time.monotonic() + TICK_SECONDS
    while sum(_move(*line) for line in query(ORDERS, LINES_WITH_WORK)):
        if time.monotonic() > stop_at:
            nudger.nudge()
            return


def order_key(entry_id: str) -> str:
    """The Idempotency-Key of an entry's order. With it, the database itself refuses a second one."""
    return f"entry:{entry_id}"


@transactional(ORDERS, draw.LOCK_TIMEOUT_MS)
def serve(goods_id: int) -> int:
    """Place orders for the head of the line. Returns how many entries were served or passed over."""
    locked, head = query_each(ORDERS, [lock_items(CAN_SERVE, 1), READ_HEAD], ids=as_array([goods_id]))
    if not (locked and head):
        return 0
    with tallies.timed("serve", len(head)):
        requests = [
            intake.OrderRequest(goods_id, user_id, quantity, idempotency_key=order_key(entry_id))
            for entry_id, user_id, quantity in head
        ]
        placements = zip(head, intake.place_for_line(requests), strict=True)
        outcomes = [outcome for (entry_id, *_), placed in placements if (outcome := _outcome(entry_id, placed))]
        events.count_after_commit("orders.placed", sum(outcome.order_sn is not None for outcome in outcomes))
        return finish(outcomes)


@transactional(ORDERS, draw.LOCK_TIMEOUT_MS)
def end(goods_id: int) -> int:
    """End some of the entries that wait for an item whose sale is over. Returns how many."""
    locked, waiting = query_each(ORDERS, [LOCK_IF_ENDED, READ_SOME_WAITING], id=goods_id)
    if not locked:
        return 0
    return finish([Outcome(entry_id, EntryStatus.ENDED, reason="The sale has ended.") for (entry_id,) in waiting])


def _move(goods_id: int, draw_is_due: bool, has_ended: bool) -> int:
    try:
        if draw_is_due:
            return draw.draw(goods_id) + serve(goods_id)
        return end(goods_id) if has_ended else serve(goods_id)
    except UNAVAILABLE as error:
        logger.warning("The line of item %d waits for its next tick: %s", goods_id, error)
    except Exception:
        logger.exception("The line of item %d failed. The others go on.", goods_id)
    close_old_connections()
    return 0


def _outcome(entry_id: str, placed: intake.Placement) -> Outcome | None:
    """None if the entry keeps its place, as when it wants more than is left."""
    if isinstance(placed, Later):
        return None
    if not isinstance(placed, Refusal):
        return Outcome(entry_id, EntryStatus.SERVED, order_sn=placed["orderSn"])
    if placed.code in (Code.LIMIT_REACHED, Code.IDEMPOTENCY_KEY_REUSED):
        return Outcome(entry_id, EntryStatus.PASSED, reason=placed.detail)
    return None
