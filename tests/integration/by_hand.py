"""Driving the service functions directly, with the test in the place of the broker."""

from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

from django.db.models.functions import Now

from common.messaging.records import Reader, encode
from common.protocol.records import OrderRecord, PayRecord, RefundRecord, ResultRecord, ReverseRecord
from orders.after_sale import adjusting
from orders.documents import read_orders
from orders.items import catalog
from orders.models import Goods, LocalMessage, Order
from orders.outbox import outbox, sender
from orders.settling import closing, settlement
from orders.taking import intake
from payments import accounts, charging, reversing
from payments.models import User

READERS = {
    "pay": Reader(PayRecord),
    "reverse": Reader(ReverseRecord),
    "adjust": Reader(RefundRecord),
    "result": Reader(ResultRecord),
    "delay": Reader(OrderRecord),
}
RECEIVER = {"pays": "pay", "expire": "reverse", "refund": "reverse", "deadline": "delay"}
ANSWERS = {"reverse": "reverse", "adjust": "refund"}


def item(goods_id=1, *, price="10.00", stock=10, **terms):
    catalog.save_item(goods_id, {"name": "Item", "price": Decimal(price), **terms}, stock)


def fund(user_id, amount):
    accounts.top_up(user_id, Decimal(amount))


def order_for(goods_id, user_id, quantity=1, reference=None, idempotency_key=None, price=None, **fields):
    """A request for one item."""
    wanted = intake.Wanted(goods_id, quantity, price and Decimal(price))
    return intake.OrderRequest(user_id, (wanted,), reference, idempotency_key, **fields)


def place(user_id="ann", goods_id=1, **fields):
    [order] = intake.place_orders([order_for(goods_id, user_id, **fields)])
    assert isinstance(order, dict), order
    return order["orderSn"]


def cart(user_id, quantities, key=None, prices=None, **fields):
    """A request for these quantities, by item id."""
    given = {goods_id: Decimal(price) for goods_id, price in (prices or {}).items()}
    wanted = tuple(intake.Wanted(goods_id, quantity, given.get(goods_id)) for goods_id, quantity in quantities.items())
    return intake.OrderRequest(user_id, wanted, idempotency_key=key, **fields)


def place_cart(user_id, quantities, **fields):
    [order] = intake.place_orders([cart(user_id, quantities, **fields)])
    assert isinstance(order, dict), order
    return order["orderSn"]


def adjustment(order_sn, refund=None, returns=(), key=None, **fields):
    """A request. Each of `returns` is the arguments of a `Return`."""
    returns = [adjusting.Return(*each) for each in returns]
    return adjusting.AdjustmentRequest(
        order_sn, key or uuid4().hex, refund and Decimal(refund), returns=returns, **fields
    )


def adjust(order_sn, refund=None, returns=(), **fields):
    """The adjustment's document, or the code of its refusal."""
    [outcome] = adjusting.adjust([adjustment(order_sn, refund, returns, **fields)])
    return outcome.document if isinstance(outcome, adjusting.Adjusted) else outcome.code


def send():
    """What a sender would publish now, as (kind, body)."""
    claimed = sorted(sender.claim_due())
    sender.mark_sent(claimed)
    return [
        (RECEIVER.get(message.kind, message.kind), record.encode())
        for message in claimed
        for portion in sender.records_of(outbox.kinds[message.kind], [message])
        for _, record in portion
    ]


def deliver(kind, *bodies):
    """Hand bodies to their receiver as one batch. Returns its replies, as (kind, body)."""
    records, rejected = READERS[kind].read(body if isinstance(body, bytes) else encode(body) for body in bodies)
    assert not rejected
    if kind in ("pay", "reverse", "adjust"):
        results = charging.charge(records) if kind == "pay" else getattr(reversing, ANSWERS[kind])(records)
        return [("result", encode(result)) for result in results]
    leftovers = settlement.settle(records) if kind == "result" else closing.close(records)
    assert not leftovers.rejected
    assert not leftovers.blocked
    return []


def run_until_quiet():
    """Carry every message to its receiver, except the timers, which are returned."""
    timers = []
    in_flight = send()
    while in_flight:
        kind, body = in_flight.pop(0)
        if kind == "delay":
            timers.append(body)
        elif kind in READERS:
            in_flight += deliver(kind, body)
        in_flight += send()
    return timers


def let_close_at_pass(*order_sns):
    orders = Order.objects.filter(order_sn__in=order_sns) if order_sns else Order.objects.all()
    orders.filter(close_at__isnull=False, finished_at__isnull=True).update(close_at=Now() - timedelta(minutes=1))


def give_up_waiting_for_replies():
    LocalMessage.objects.exclude(status__in=[2, 3]).update(status=0, next_retry_time=Now())


def order(order_sn):
    return read_orders([order_sn])[order_sn]


def status(order_sn):
    return order(order_sn)["status"]


def counts(goods_id=1):
    """(stock, frozen, sold)"""
    return Goods.objects.values_list("stock", "frozen_stock", "sold").get(id=goods_id)


def balance(user_id="ann"):
    return str(User.objects.get(id=user_id).balance)


def messages(order_sn):
    """The status of each of an order's messages, by the end of its id, such as "pay:1"."""
    rows = LocalMessage.objects.filter(business_key=order_sn)
    return {":".join(row.message_id.split(":")[1:3]): row.get_status_display() for row in rows}
