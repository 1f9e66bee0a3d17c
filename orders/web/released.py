"""The order and item views of earlier releases. `common/moved.py` forwards their old modules here."""

from typing import Any

from django.http import HttpRequest
from ninja import Status
from pydantic import create_model

from common.web.released import HeldRequest, HotRequest, caller_of, idempotency_key_of, result_of
from common.web.routing import Created, Routes
from common.web.watcher import Watcher as AnyWatcher
from orders import catalog, changes
from orders.documents import OrderDocument, read_orders
from orders.item_documents import item_document
from orders.models.order import AWAITING_ANSWER
from orders.web import items, new_orders, order_lists, order_reads
from orders.web.items import ItemFilter, ItemTerms, Restock, load_items
from orders.web.new_orders import NewOrder, place_orders
from orders.web.order_changes import REFUNDS, Asked, Change, Refund, change_orders
from orders.web.order_lists import OrderFilter
from orders.web.order_reads import load_orders, order_sn_in

__all__ = ["NewOrder", "load_items", "load_orders", "place_orders"]

ItemPage = create_model("ItemPage", **items.ItemPage.__annotations__)
OrderPage = create_model("OrderPage", **order_lists.OrderPage.__annotations__)


class Watcher(AnyWatcher[str, OrderDocument]):
    def __init__(self) -> None:
        super().__init__(lambda order_sns: read_orders(order_sns, AWAITING_ANSWER))

    answered = AnyWatcher.wait


async def _call(routes: Routes, name: str, request: HotRequest) -> Any:
    route = next(route for route in routes if route.handle.__name__ == name)
    in_path = dict.fromkeys(route.pattern.groupindex, request.argument)
    return await route.outcome(HeldRequest(route.method, route.path, request), in_path)


async def place_order(request: HotRequest) -> Any:
    return await _call(new_orders.routes, "place_order", request)


async def read_order(request: HotRequest) -> Any:
    return await _call(order_reads.routes, "read_order", request)


async def read_item(request: HotRequest) -> Any:
    return await _call(items.routes, "read_item", request)


def list_items(request: HttpRequest, where: ItemFilter) -> Any:
    return ItemPage(**items.load_pages([(where.cursor or 0, False)])[0])


def put_item(request: HttpRequest, id: int, body: ItemTerms) -> Status[Any]:
    saved = items.save(id, body)
    return Status(201, saved.document) if isinstance(saved, Created) else Status(200, saved)


def restock_item(request: HttpRequest, id: int, body: Restock) -> Any:
    return item_document(catalog.restock(id, body.quantity, idempotency_key_of(request)))


def list_orders(request: HttpRequest, where: OrderFilter) -> Any:
    user_id = caller_of(request).acting_for(where.userId)
    page: Any = order_lists.buyers_pages([(user_id, where)])[0] if user_id else order_lists.anyones_page(where)
    return OrderPage(**page)


def _change(request: HttpRequest, segment: str, change: Change) -> Status[Any]:
    return Status(202, result_of(change_orders([Asked(change, order_sn_in(segment), caller_of(request))])[0]))


def pay_again(request: HttpRequest, orderSn: str) -> Status[Any]:
    return _change(request, orderSn, changes.pay_again)


def cancel_order(request: HttpRequest, orderSn: str) -> Status[Any]:
    return _change(request, orderSn, changes.cancel)


def refund_order(request: HttpRequest, orderSn: str, body: Refund = Refund()) -> Status[Any]:  # noqa: B008
    return _change(request, orderSn, REFUNDS[body.restock])
