"""Filters that know which index serves them. Parameters are named as Django's own filters would name them."""

from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from common.messaging.outbox.models import FINISHED
from operations.admin.paging import Reach
from operations.admin.searching import Term
from orders.models import Goods, MessageStatus, OrderStatus
from orders.models.order import in_status
from orders.numbers import first_order_sn_at
from orders.outbox import outbox
from payments.models import TranType

ITEMS_OFFERED = 20  # The item list links to the orders of any other.


class NumberFilter(admin.SimpleListFilter):
    offered: list[tuple[Any, Any]] = []

    def condition(self, number: int) -> Q:
        raise NotImplementedError

    @property
    def number(self) -> int:
        if numbers := Term(self.value() or "").numbers:
            return numbers[0]
        raise IncorrectLookupParameters(f"{self.parameter_name} must be a number")

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, Any]]:
        return self.offered

    def has_output(self) -> bool:
        return True  # Django ignores the parameter of a filter that has nothing to offer.

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset if self.value() is None else queryset.filter(self.condition(self.number))


class OrderStatusFilter(NumberFilter):
    title = "status"
    parameter_name = "status__exact"
    offered = OrderStatus.choices

    @property
    def reach(self) -> Reach:
        return Reach.IN_ORDER if self.number > OrderStatus.PAID else Reach.SCAN

    def condition(self, number: int) -> Q:
        return in_status(number)


class MessageKindFilter(admin.SimpleListFilter):
    title = "type"
    parameter_name = "business_type__exact"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, Any]]:
        return [(name, name.capitalize()) for name in outbox.kinds]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset if self.value() is None else queryset.filter(business_type=self.value())


class PlacedFilter(NumberFilter):
    title = "time placed"
    parameter_name = "minutes"
    offered = [(5, "last 5 minutes"), (60, "last hour"), (24 * 60, "last 24 hours"), (7 * 24 * 60, "last 7 days")]
    reach = Reach.IN_ORDER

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
    def reach(self) -> Reach:
        return Reach.FEW if self.number in set(MessageStatus.values) - set(FINISHED) else Reach.SCAN

    def condition(self, number: int) -> Q:
        return Q(status=number)


class ItemFilter(NumberFilter):
    title = "item"
    parameter_name = "goods__id__exact"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, Any]]:
        chosen = Goods.objects.filter(id__in=Term(self.value() or "").numbers)
        items = {*Goods.objects.order_by("-id")[:ITEMS_OFFERED], *chosen}
        return sorted((item.id, str(item)) for item in items)

    def condition(self, number: int) -> Q:
        return Q(goods_id=number)


class EntryTypeFilter(NumberFilter):
    title = "type"
    parameter_name = "trantype__exact"
    offered = TranType.choices

    def condition(self, number: int) -> Q:
        return Q(trantype=number)
