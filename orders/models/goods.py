from datetime import datetime

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now

from common import limits
from common.refusals import Code


class Goods(models.Model):
    """An item on sale. Every unit ever stocked is in exactly one of `stock`, `frozen_stock` and `sold`."""

    id = models.BigIntegerField(primary_key=True)
    name = models.CharField(max_length=limits.MAX_TEXT_LENGTH)
    price = models.DecimalField(max_digits=14, decimal_places=2)
    stock = models.BigIntegerField(default=0, editable=False)
    frozen_stock = models.BigIntegerField(default=0, editable=False)
    sold = models.BigIntegerField(default=0, editable=False)
    limit_per_user = models.IntegerField(null=True, blank=True, help_text="Units that one buyer may hold.")
    max_unpaid_orders = models.IntegerField(
        null=True, blank=True, help_text="Orders that one buyer may leave unpaid, closed ones included."
    )
    starts_at = models.DateTimeField(null=True, blank=True)
    ends_at = models.DateTimeField(null=True, blank=True)
    paused = models.BooleanField(default=False)

    class Meta:
        db_table = "goods"
        verbose_name = "item"
        permissions = [("restock_goods", "Can restock item"), ("pause_goods", "Can pause and resume item")]
        constraints = [
            models.CheckConstraint(condition=Q(stock__gte=0), name="stock_never_negative"),
            models.CheckConstraint(condition=Q(frozen_stock__gte=0), name="frozen_stock_never_negative"),
            models.CheckConstraint(condition=Q(sold__gte=0), name="sold_never_negative"),
            models.CheckConstraint(condition=Q(price__gt=0), name="price_positive"),
            models.CheckConstraint(condition=Q(limit_per_user__gt=0), name="limit_per_user_positive"),
            models.CheckConstraint(condition=Q(max_unpaid_orders__gt=0), name="max_unpaid_orders_positive"),
            models.CheckConstraint(condition=Q(ends_at__gt=F("starts_at")), name="sale_ends_after_it_starts"),
        ]

    def __str__(self) -> str:
        return f"{self.id}: {self.name}"

    def why_not_on_sale(self, now: datetime) -> Code | None:
        return why_not_on_sale(self.paused, self.starts_at, self.ends_at, now)


def why_not_on_sale(paused: bool, starts_at: datetime | None, ends_at: datetime | None, now: datetime) -> Code | None:
    if ends_at is not None and now >= ends_at:
        return Code.SALE_ENDED
    if starts_at is not None and now < starts_at:
        return Code.SALE_NOT_STARTED
    return Code.SALE_PAUSED if paused else None


class StockMovement(models.Model):
    """Units put on sale, or withdrawn if negative. Append-only: an item's movements add up to its units."""

    goods = models.ForeignKey(Goods, on_delete=models.PROTECT, related_name="movements", db_index=False)
    quantity = models.BigIntegerField()
    idempotency_key = models.CharField(max_length=limits.MAX_KEY_LENGTH, null=True)
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        db_table = "stock_movement"
        constraints = [models.UniqueConstraint(fields=["goods", "idempotency_key"], name="one_movement_per_key")]

    def __str__(self) -> str:
        return f"{self.quantity:+} of item {self.goods_id}"
