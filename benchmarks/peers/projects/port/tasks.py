from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import F
from django.utils import timezone

from port.app import app
from port.models import Account, Goods, LocalMessage, Order, Pay

CLAIM_ROWS = 100
LEASE = timedelta(seconds=30)


@app.task(queue="port.outbox")
def scan() -> None:
    messages = LocalMessage.objects
    while claimed := _claim():
        for message in claimed:
            charge.delay(message.content)
        ids = [message.id for message in claimed]
        messages.filter(id__in=ids, status=LocalMessage.SENDING).update(status=LocalMessage.SENT)
        if len(claimed) < CLAIM_ROWS:
            break


@transaction.atomic
def _claim() -> list[LocalMessage]:
    now = timezone.now()
    due = LocalMessage.objects.filter(status__in=[LocalMessage.PENDING, LocalMessage.SENDING], next_retry_time__lte=now)
    claimed = list(due.select_for_update(skip_locked=True).order_by("next_retry_time")[:CLAIM_ROWS])
    LocalMessage.objects.filter(id__in=[message.id for message in claimed]).update(
        status=LocalMessage.SENDING, next_retry_time=now + LEASE
    )
    return claimed


@app.task(queue="port.pay")
def charge(record: dict[str, Any]) -> None:
    order_sn, user_id, amount = record["orderSn"], record["userId"], record["amount"]
    try:
        with transaction.atomic(using="payments"):
            funded = Account.objects.using("payments").filter(id=user_id, balance__gte=amount)
            charged = bool(funded.update(balance=F("balance") - Decimal(amount)))
            Pay.objects.using("payments").create(xid=order_sn, user_id=user_id, amount=amount, charged=charged)
    except IntegrityError:
        charged = Pay.objects.using("payments").get(xid=order_sn).charged
    settle.delay(order_sn, record["goodsId"], charged)


@app.task(queue="port.result")
def settle(order_sn: str, goods_id: int, charged: bool) -> None:
    with transaction.atomic():
        pending = Order.objects.filter(order_sn=order_sn, status=Order.PENDING)
        if charged:
            moved = pending.update(status=Order.PAID, paid_at=timezone.now())
        else:
            moved = pending.update(status=Order.PAY_FAILED)
        LocalMessage.objects.filter(business_key=order_sn).update(
            status=LocalMessage.SUCCEEDED if charged else LocalMessage.FAILED
        )
        if moved and charged:
            Goods.objects.filter(id=goods_id).update(frozen_stock=F("frozen_stock") - 1, sold=F("sold") + 1)
