"""An order's timer: a record that waits in TTL queues until the order's `close_at`."""

from collections.abc import Sequence

import orjson
from django.conf import settings

from common.batches import grouped
from common.databases import ORDERS, as_array, query_in_transaction
from common.messaging.publisher import publisher
from common.messaging.routes import QueueRoute
from common.protocol import topology
from common.protocol.records import OrderRecord
from orders.models import OrderStatus

_DELAY_MS = "ceil(extract(epoch FROM o.close_at - now()) * 1000)::bigint"

# Of its record, as a select list over the order `o`.
FIELDS = f"""o.order_sn AS "orderSn", '0' AS type, {_DELAY_MS} AS "delayMs" """

# A pending order is paying again after a decline, and still needs the timer that it has.
STILL_RUNNING = f"""
    SELECT row_to_json(record)::text FROM orders AS o, LATERAL (SELECT {FIELDS}) AS record
    WHERE order_sn = ANY (%(order_sns)s::uuid[]) AND close_at > now()
        AND status IN ({OrderStatus.PENDING}, {OrderStatus.AWAITING_BUYER}, {OrderStatus.PAY_FAILED})
"""


def route_of(record: str) -> QueueRoute:
    """A stored record may have no delay. If the close delay is too short for it, it is passed on."""
    return topology.timer_route(orjson.loads(record).get("delayMs", settings.CLOSE_DELAY_MS))


def pass_on_early(timers: Sequence[OrderRecord]) -> None:
    """Queue each timer again whose order still has time. If one is lost here, the sweep acts for it."""
    order_sns = as_array({timer["orderSn"] for timer in timers})
    running = query_in_transaction(ORDERS, STILL_RUNNING, order_sns=order_sns)
    for route, records in grouped((route_of(record), record.encode()) for (record,) in running).items():
        publisher.publish_records(route, records)
