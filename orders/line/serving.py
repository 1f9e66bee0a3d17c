"""Moving the lines: drawing raffles, giving free units to those at the head, and ending entries with the sale."""

import functools
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from django.conf import settings
from django.db import close_old_connections, connections

from common import limits
from common.databases import ORDERS, UNAVAILABLE, as_array, query, query_each, transactional
from common.outbound import drand
from common.refusals import Code, Refusal
from common.web.batcher import Later
from orders import events
from orders.line import draw, places
from orders.line.documents import EXACTLY_COUNTED
from orders.line.leaving import Departure, finish
from orders.line.nudge import nudger
from orders.locks import lock_items
from orders.models import EntryStatus, tallies
from orders.taking import intake

logger = logging.getLogger(__name__)

SERVED_AT_ONCE = 500
SPARE_ENTRIES = 20  # Read beyond the free units, since some may be passed over.
ENDED_AT_ONCE = 1000
TICK_SECONDS = 5  # Then the rest is left to the next tick, so that a worker can stop.
LOOK_SECONDS = 0.1  # Between two looks for lines to serve, while a draw is running.

# Entries end after their draw, unless there will be none or it waits for a beacon that may never come.
HAS_ENDED = f"""
    waiting > 0 AND ends_at <= statement_timestamp()
    AND ({places.IS_IN_ORDER} OR {draw.IS_CALLED_OFF} OR draw_round IS NOT NULL)
"""
CAN_SERVE = f"""
    stock >= smallest_entry AND {places.IS_IN_ORDER} AND {intake.CAN_SELL}
    AND (ends_at IS NULL OR ends_at > statement_timestamp())
"""

RAFFLES_TO_DRAW = f"SELECT id FROM goods WHERE {draw.IS_DUE} ORDER BY entries_in_draw, id"
LINES_TO_MOVE = f"SELECT id, {HAS_ENDED} FROM goods WHERE line IS NOT NULL AND ({HAS_ENDED} OR {CAN_SERVE}) ORDER BY id"

_HEAD = places.head("*", f"least(g.stock + {SPARE_ENTRIES}, %(count)s)", "g.stock")
# A buyer pays what the shop gave, or else the lower of what they were shown and what the item costs now.
# A null takes the item's.
READ_HEAD = f"""
    SELECT entry_id::text, user_id, quantity, reference, CASE WHEN price_is_fixed OR e.price < g.price THEN e.price END,
        CASE WHEN shipping_is_fixed THEN e.shipping
            WHEN g.shipping IS NOT NULL THEN least(coalesce(e.shipping, 0.00), g.shipping)
        END,
        ship_to::json, metadata::json, card_id::text
    FROM goods AS g, LATERAL ({_HEAD}) AS e
    WHERE g.id = %(id)s AND {CAN_SERVE} ORDER BY position
"""
IS_PARTLY_PLACED = "SELECT placed_through < entries_in_draw FROM goods WHERE id = %(id)s"
COUNT_PLACED = f"""
    SELECT count(*) FROM goods AS g, LATERAL ({places.head("position", "%(count)s", str(limits.MAX_QUANTITY))}) AS e
    WHERE g.id = %(id)s
"""

LOCK_IF_ENDED = f"SELECT {draw.IS_CALLED_OFF} FROM goods WHERE id = %(id)s AND {HAS_ENDED} FOR NO KEY UPDATE"
READ_SOME_WAITING = f"""
    SELECT entry_id::text FROM (SELECT %(id)s::bigint AS id) AS g,
        LATERAL (SELECT entry_id FROM {places.WAITING_FOR_ITEM} ORDER BY quantity, position LIMIT %(count)s) AS e
"""


def move_lines() -> None:
    """Draws run in a thread of their own, so that neither a huge raffle nor a silent relay holds up the lines."""
    with ThreadPoolExecutor(1, thread_name_prefix="draw") as thread:
        due = [goods_id for (goods_id,) in query(ORDERS, RAFFLES_TO_DRAW)]
        drawing: list[Future[None]] = [thread.submit(_draw_each, due)] if due else []
        while wait(drawing, LOOK_SECONDS).not_done:
            _move_each()
    stop_at = time.monotonic() + TICK_SECONDS
    while _move_each():
        if time.monotonic() > stop_at:
            nudger.nudge()
            return


def order_key(entry_id: str) -> str:
    """The key of an entry's order. With it, the database itself refuses a second one.

    A caller's Idempotency-Key is ASCII, so it can never be this one.
    """
    return f"entry\N{MIDDLE DOT}{entry_id}"


@transactional(ORDERS, draw.LOCK_TIMEOUT_MS)
def serve(goods_id: int) -> bool:
    """Place orders for the head of the line. Returns whether the line moved."""
    statements = [lock_items(CAN_SERVE, 1), IS_PARTLY_PLACED, READ_HEAD]
    locked, partly, head = query_each(ORDERS, statements, id=goods_id, ids=as_array([goods_id]), count=SERVED_AT_ONCE)
    if not locked:
        return False
    requests = {
        entry_id: intake.OrderRequest(
            user_id,
            (intake.Wanted(goods_id, quantity, price),),
            reference,
            order_key(entry_id),
            shipping=shipping,
            ship_to=ship_to,
            metadata=metadata,
            card_id=card_id,
        )
        for entry_id, user_id, quantity, reference, price, shipping, ship_to, metadata, card_id in head
    }
    moved = bool(requests) and _place_orders(requests)
    if partly == [(True,)] and not (moved and _enough_are_placed(goods_id)):
        query(ORDERS, places.PLACE_MORE, id=goods_id, rows=places.ROWS_PLACED_AT_ONCE)
        return True
    return moved


@transactional(ORDERS, draw.LOCK_TIMEOUT_MS)
def end(goods_id: int) -> bool:
    """End some of the entries that wait for an item whose sale is over. Returns whether there were any."""
    locked, waiting = query_each(ORDERS, [LOCK_IF_ENDED, READ_SOME_WAITING], id=goods_id, count=ENDED_AT_ONCE)
    if not locked:
        return False
    reason = "The raffle was called off." if locked == [(True,)] else "The sale has ended."
    return bool(finish([Departure(entry_id, EntryStatus.ENDED, reason=reason) for (entry_id,) in waiting]))


def _place_orders(requests: dict[str, intake.OrderRequest]) -> bool:
    with tallies.timed("serve", len(requests)):
        placements = zip(requests, intake.place_for_line(list(requests.values())), strict=True)
        departures = [leaves for entry_id, placed in placements if (leaves := _departure(entry_id, placed))]
        events.count_after_commit("orders.placed", sum(each.order_sn is not None for each in departures))
        return bool(finish(departures))


def _departure(entry_id: str, placed: intake.Placement) -> Departure | None:
    """None if the entry keeps its place, as when it wants more than is left."""
    if isinstance(placed, Later):
        return None
    if not isinstance(placed, Refusal):
        return Departure(entry_id, EntryStatus.SERVED, order_sn=placed["orderSn"])
    if placed.code in (Code.SOLD_OUT, Code.SALE_PAUSED, Code.SALE_NOT_STARTED, Code.SALE_ENDED):
        return None
    return Departure(entry_id, EntryStatus.PASSED, reason=placed.detail)


def _enough_are_placed(goods_id: int) -> bool:
    """For the next batch, and for an exact `ahead` behind it."""
    enough = SERVED_AT_ONCE + EXACTLY_COUNTED
    return query(ORDERS, COUNT_PLACED, id=goods_id, count=enough) == [(enough,)]


def _move_each() -> bool:
    """One batch for each line in turn, so that a long line holds up no other. Returns whether any moved."""
    lines = query(ORDERS, LINES_TO_MOVE)
    return any([_try(end if has_ended else serve, goods_id) for goods_id, has_ended in lines])  # noqa: C419


def _draw_each(goods_ids: Sequence[int]) -> None:
    """Once the relay has failed, it is asked no more until the next tick."""
    fetch = functools.cache(functools.partial(drand.fetch_signature, settings.DRAND_URL))
    failures: list[drand.BeaconUnavailable] = []

    def signature_of(round_number: int) -> str:
        try:
            if not failures:
                return fetch(round_number)
        except drand.BeaconUnavailable as failure:
            failures.append(failure)
        raise failures[0]

    try:
        for goods_id in goods_ids:
            _try(functools.partial(draw.draw, signature_of=signature_of), goods_id)
    finally:
        connections.close_all()


def _try(step: Callable[[int], object], goods_id: int) -> bool:
    try:
        return bool(step(goods_id))
    except (*UNAVAILABLE, drand.BeaconUnavailable) as error:
        logger.warning("The line of item %d waits for its next tick: %s", goods_id, error)
    except Exception:
        logger.exception("The line of item %d failed. The others go on.", goods_id)
    close_old_connections()
    return False
