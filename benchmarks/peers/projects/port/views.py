import json
import time
from hmac import compare_digest

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import F
from django.http import HttpRequest, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from port.models import Goods, LocalMessage, Order


class SoldOut(Exception):
    pass


@require_POST
def place_order(request: HttpRequest) -> JsonResponse:
    bearer = request.headers.get("Authorization", "")
    if not compare_digest(bearer.encode(), f"Bearer {settings.SERVICE_KEY}".encode()):
        return _problem(401, "unauthorized")
    key = request.headers.get("Idempotency-Key")
    try:
        body = json.loads(request.body)
        goods_id, user_id = int(body["goodsId"]), str(body["userId"])
    except (ValueError, KeyError, TypeError):
        return _problem(400, "invalid_request")
    try:
        order = _place(goods_id, user_id, key)
    except Goods.DoesNotExist:
        return _problem(404, "goods_not_found")
    except SoldOut:
        return _problem(409, "sold_out")
    except IntegrityError:
        order = key and Order.objects.filter(user_id=user_id, idempotency_key=key).first()
        if not order:
            return _problem(409, "limit_reached")
        if order.goods_id != goods_id:
            return _problem(422, "idempotency_key_reused")
    answer = {
        "orderSn": order.order_sn,
        "userId": order.user_id,
        "goodsId": order.goods_id,
        "quantity": 1,
        "amount": order.amount,
        "status": ("pending", "paid", "pay_failed")[order.status],
        "createdAt": order.created_at,
    }
    return JsonResponse(answer, status=202)


@transaction.atomic
def _place(goods_id: int, user_id: str, key: str | None) -> Order:
    price = Goods.objects.values_list("price", flat=True).get(id=goods_id)
    order = Order.objects.create(goods_id=goods_id, user_id=user_id, idempotency_key=key, amount=price)
    record = {
        "orderSn": str(order.order_sn),
        "userId": user_id,
        "goodsId": goods_id,
        "amount": str(price),
        "timestamp": time.time_ns() // 1_000_000,
        "attempt": 1,
    }
    LocalMessage.objects.create(business_key=order.order_sn, content=record)
    # Last, so that the hot row is locked for the commit alone.
    in_stock = Goods.objects.filter(id=goods_id, stock__gte=1)
    if not in_stock.update(stock=F("stock") - 1, frozen_stock=F("frozen_stock") + 1):
        raise SoldOut
    return order


def _problem(status: int, code: str) -> JsonResponse:
    return JsonResponse({"status": status, "code": code}, status=status)


urlpatterns = [path("api/orders", place_order)]
