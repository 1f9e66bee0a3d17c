"""Reading the outbox from outside it. Those who use this module need not know that orders can share a row."""

from collections.abc import Iterable, Sequence
from uuid import UUID

from django.db.models import BooleanField, Q
from django.db.models.expressions import RawSQL

from common.databases import ORDERS, as_array, query
from common.messaging.outbox.models import FINISHED, MessageStatus, message_id, of_key
from common.protocol.records import RefundStatus
from orders.models import LocalMessage, Order, OrderStatus
from orders.outbox import event_rows, kinds, outbox
from orders.outbox.kinds import ORDERS_OF_SHARED_ROWS, PAY, PAYS, WAITING_ON_SHARED_ROWS, WAITS_FOR_FIRST_ANSWER

KIND_NAMES = {kind.name: kinds.LABELS.get(kind.name, kind.name) for kind in outbox.kinds.values()}

RECORDS_IN_ROW = "open_records"  # SQL over `local_message`: how many records the row still stands for.
HOLDS_A_RECORD = f"business_type <> '{PAYS}'"  # Likewise: false for a row that only refers to orders.
# Likewise, for the one row in the parameter `ids`. A shared row's key is its first order, which may have its answer.
WAITING_ORDER = f"coalesce((SELECT order_sn FROM ({WAITING_ON_SHARED_ROWS}) AS o LIMIT 1), business_key)"

_FOR_MANY = (PAYS.name, event_rows.SHARED.name)  # Kinds whose key is not that of one order.
_OWN_ROWS = kinds.own_rows("o.order_sn")

_HAS_A_HELD_UP_REFUND = f"""EXISTS (
    SELECT FROM {kinds.ITS_REFUNDS} WHERE a.reported AND a.status <> '{RefundStatus.SUCCEEDED}'
)"""

# SQL over the refund `a`: payments has not told of it, and no open request asks for it or holds its own back.
REFUND_LACKS_A_REQUEST = f"""a.status = '{RefundStatus.PENDING}' AND NOT a.reported AND NOT EXISTS (
    SELECT FROM {kinds.own_rows("a.order_sn")} AND status NOT IN {FINISHED} AND CASE
        WHEN a.number IS NULL THEN business_type IN ('{kinds.REVERSE}', '{kinds.REFUND_AGAIN}', '{kinds.ADJUST}')
        ELSE message_id = a.order_sn::text || ':{kinds.ADJUST}:' || a.number END
    OFFSET 0
)"""

# SQL over the order `o`: it waits for payments, but no open request would bring an answer. A declined order needs none,
# nor does a buyer at checkout, since the sweep finds them. Nor does a refund that payments has reported as held up.
LACKS_A_REQUEST = f"""(
    (o.status = {OrderStatus.PENDING} OR o.status = {OrderStatus.REVERSING} AND NOT {_HAS_A_HELD_UP_REFUND}
        OR o.status = {OrderStatus.AWAITING_BUYER} AND o.payment_url IS NULL)
    AND (
        SELECT id FROM local_message AS m
        WHERE m.id = o.shared_message_id AND {WAITS_FOR_FIRST_ANSWER} AND m.status NOT IN {FINISHED}
    ) IS NULL
    AND (
        SELECT id FROM (SELECT * FROM {_OWN_ROWS} OFFSET 0) AS m
        WHERE m.status NOT IN {FINISHED} AND CASE o.status
            WHEN {OrderStatus.PENDING} THEN m.message_id = o.order_sn::text || ':{PAY}:' || o.attempt
            WHEN {OrderStatus.REVERSING}
                THEN m.business_type IN ('{kinds.REVERSE}', '{kinds.REFUND_AGAIN}', '{kinds.ADJUST}')
            ELSE m.business_type = '{kinds.EXPIRE}' END
        LIMIT 1
    ) IS NULL
)"""

_OF_USERS = f"""
    local_message.id = ANY (ARRAY(
        SELECT m.id FROM orders AS o, LATERAL (SELECT id FROM {_OWN_ROWS} UNION ALL SELECT o.shared_message_id) AS m
        WHERE o.user_id = ANY (%s)
    ))
"""

_ORDERS_OF = f"""
    SELECT business_key FROM local_message WHERE id = ANY (%(ids)s::bigint[]) AND business_type NOT IN {_FOR_MANY}
    UNION ALL SELECT order_sn FROM ({{sharing}}) AS sharing
    LIMIT %(limit)s
"""


def of_order(order_sn: object, *, first_request_only: bool = False) -> Q:
    """An order's messages, by index. The row that it shares is one, unless it has a first request of its own."""
    own = Q(message_id=message_id(order_sn, PAY, 1))
    found = own if first_request_only else of_key(order_sn) & ~Q(business_type=PAYS.name)
    shared_id = Order.objects.filter(order_sn=str(order_sn)).values_list("shared_message_id", flat=True).first()
    if shared_id and not LocalMessage.objects.filter(own).exists():
        found |= Q(id=shared_id)
    return found


def of_users(user_ids: Iterable[str]) -> Q:
    return Q(RawSQL(_OF_USERS, [list(user_ids)], BooleanField()))


def messages_of(order_sn: object) -> list[LocalMessage]:
    """For display. A shared row is presented as the order's own first pay request, under the row's primary key."""
    messages = list(LocalMessage.objects.filter(of_order(order_sn)))
    for message in messages:
        if message.business_type == PAYS.name:
            message.business_type, message.message_id = PAY.name, message_id(order_sn, PAY, 1)
            if not Order.objects.filter(order_sn=str(order_sn), status=OrderStatus.PENDING, attempt=1).exists():
                message.status, message.last_error = MessageStatus.SUCCEEDED, None
                if message.retry_count:  # Perhaps for the other orders' sake, and its first sending is not kept.
                    message.sent_time = None
    return messages


def orders_of(message_ids: Iterable[int], only_waiting: bool, limit: int) -> list[UUID]:
    """What these rows are about. With `only_waiting`, a shared row gives only the orders that have had no answer."""
    sql = _ORDERS_OF.replace("{sharing}", WAITING_ON_SHARED_ROWS if only_waiting else ORDERS_OF_SHARED_ROWS)
    return [order_sn for (order_sn,) in query(ORDERS, sql, ids=as_array(message_ids), limit=limit)]


def order_of(message: LocalMessage) -> UUID | None:
    """None if the row stands for several orders."""
    return None if message.business_type in _FOR_MANY else message.business_key


def stored_kinds(names: Sequence[str]) -> list[str]:
    """The values of `business_type` under which messages of these kinds are stored."""
    return [*names, PAYS.name] if PAY.name in names else list(names)


def name_of(message: LocalMessage) -> str:
    name = KIND_NAMES.get(message.business_type)
    match message.business_type:
        case PAY.name | kinds.REFUND_AGAIN.name | kinds.ADJUST.name:
            return f"{name} {message.message_id.rpartition(':')[2]}"
        case PAYS.name:
            waiting = "" if message.status in FINISHED else f", {message.open_records} unanswered"
            return f"pay requests of {message.content['orders']} orders{waiting}"
        case kinds.EVENT.name:
            return f"{name} {message.content.get('type')}"
    return name or f"message of the unknown type {message.business_type!r}"
