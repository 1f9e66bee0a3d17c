"""Filters that know which index serves them. Parameters are named as Django's own filters would name them."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.http import HttpRequest
from django.utils import timezone

from common.databases import ORDERS
from common.messaging.outbox.models import FINISHED, UNANSWERED, UNSENT
from operations.admin.paging import IndexUse
from operations.admin.search_text import SearchText
from operations.snapshots import snapshot
from orders.models import Goods, LocalMessage, MessageStatus, OrderStatus
from orders.models.order import DISPUTED, REFUND_IS_OWED, in_status, with_item
from orders.numbers import first_order_sn_at
from orders.outbox import reading
from payments.models import TranType

ITEMS_OFFERED = 20  # The item list links to the orders of any other.
ROWS_READ = 2000  # Of the unsent messages, and of the unanswered ones.


@snapshot(ORDERS)
def _stuck_orders() -> list[UUID]:
    late = LocalMessage.objects.filter(created_time__lt=Now() - timedelta(seconds=settings.REPLY_TIMEOUT_SECONDS))
    ids = late.order_by("next_retry_time").values_list("id", flat=True)
    found = [id for statuses in (UNSENT, UNANSWERED) for id in ids.filter(status__in=statuses)[:ROWS_READ]]
    return reading.orders_of(found, only_waiting=True, limit=3 * ROWS_READ)


class ListFilter(admin.SimpleListFilter):
    """It offers fixed choices, and its parameter is the lookup that it filters by. A subclass may change either."""

    parameter_name: str
    offered: list[tuple[Any, Any]] = []

    def chosen(self) -> Any:
        return self.value()

    def condition(self, value: Any) -> Q:
        return Q((self.parameter_name, value))

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, Any]]:
        return self.offered

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset if self.value() is None else queryset.filter(self.condition(self.chosen()))


class NumberFilter(ListFilter):
    def chosen(self) -> int:
        if numbers := SearchText(self.value() or "").numbers:
            return numbers[0]
        raise IncorrectLookupParameters(f"{self.parameter_name} must be a number")


class OrderStatusFilter(NumberFilter):
    title = "status"
    parameter_name = "status__exact"
    offered = OrderStatus.choices

    @property
    def index_use(self) -> IndexUse:
        return IndexUse.IN_ORDER if self.chosen() > OrderStatus.PAID else IndexUse.NONE

    def condition(self, number: int) -> Q:
        return in_status(number)


class LinkedFilter(ListFilter):
    """It offers no choices, and shows only when a link has set it."""

    index_use = IndexUse.FEW_ROWS

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, Any]]:
        return [] if self.value() is None else [(self.value(), self.value())]


class UserFilter(LinkedFilter):
    """A search would also find the rows whose own id, name or reference is the same text."""

    title = "user"
    parameter_name = "user_id"


class AccountFilter(UserFilter):
    def condition(self, user_id: str) -> Q:
        return Q(id=user_id)


class DropFilter(LinkedFilter, NumberFilter):
    title = "drop"
    parameter_name = "drop_id"


class MessageFilter(LinkedFilter, NumberFilter):
    title = "message"
    parameter_name = "message"

    def condition(self, number: int) -> Q:
        with snapshot(ORDERS):
            return Q(order_sn__in=reading.orders_of([number], only_waiting=False, limit=ROWS_READ))


class TroubleFilter(ListFilter):
    title = "trouble"
    parameter_name = "trouble"
    offered = [("stuck", "stuck"), ("refund_failed", "refund failed"), ("disputed", "disputed")]

    @property
    def index_use(self) -> IndexUse:
        return IndexUse.NONE if self.value() == "disputed" else IndexUse.FEW_ROWS

    def condition(self, trouble: str) -> Q:
        match trouble:
            case "stuck":
                return Q(order_sn__in=_stuck_orders())
            case "refund_failed":
                return REFUND_IS_OWED
            case "disputed":
                return DISPUTED
        raise IncorrectLookupParameters("no such trouble")


class MessageKindFilter(ListFilter):
    title = "type"
    parameter_name = "business_type__exact"
    offered = list(reading.KIND_NAMES.items())


class PlacedFilter(NumberFilter):
    title = "time placed"
    parameter_name = "minutes"
    offered = [(5, "last 5 minutes"), (60, "last hour"), (24 * 60, "last 24 hours"), (7 * 24 * 60, "last 7 days")]
    index_use = IndexUse.IN_ORDER

    def condition(self, number: int) -> Q:
        try:
            return Q(order_sn__gte=first_order_sn_at(timezone.now() - timedelta(minutes=number)))
        except OverflowError:
            return Q()


class MessageStatusFilter(NumberFilter):
    title = "status"
    parameter_name = "status__exact"
    offered = MessageStatus.choices

    @property
    def index_use(self) -> IndexUse:
        return IndexUse.FEW_ROWS if self.chosen() in set(MessageStatus.values) - set(FINISHED) else IndexUse.NONE


class ItemFilter(NumberFilter):
    title = "item"
    parameter_name = "goods__id__exact"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, Any]]:
        chosen = Goods.objects.filter(id__in=SearchText(self.value() or "").numbers)
        items = {*Goods.objects.order_by("-id")[:ITEMS_OFFERED], *chosen}
        return sorted((item.id, str(item)) for item in items)

    def has_output(self) -> bool:
        return True  # Django ignores the parameter of a filter that has nothing to offer.


class LineItemFilter(ItemFilter):
    def condition(self, number: int) -> Q:
        return with_item(number)


class LedgerTypeFilter(NumberFilter):
    title = "type"
    parameter_name = "trantype__exact"
    offered = TranType.choices
