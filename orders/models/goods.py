import hashlib
from datetime import datetime

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now

from common import limits
from common.refusals import Code


class Line(models.TextChoices):
    RAFFLE = "raffle", "raffle"
    WAITLIST = "waitlist", "waiting list"


class DrawRule(models.TextChoices):
    """What decides the order of a draw. A raffle gets its rule with its seed, so entrants know it beforehand."""

    UNSEALED = "unsealed", "the seed"  # Only raffles that an earlier release made.
    SEALED = "sealed", "the seed and the list of entries"
    BEACON = "beacon", "the seed, the list of entries and a drand round"


class Sellable(models.Model):
    """What an item and a drop both have: an id, a name, and the terms that a drop can give all its items."""

    id = models.BigIntegerField(primary_key=True)
    name = models.CharField(max_length=limits.MAX_TEXT_LENGTH)
    shipping = models.DecimalField(
        max_digits=14, decimal_places=2, null=True, blank=True, help_text="0 if it ships free. Empty if nothing ships."
    )
    pay_within_seconds = models.IntegerField(
        null=True, blank=True, help_text="The time to pay. Empty takes SECKILL_PAY_WITHIN_SECONDS."
    )
    max_unpaid_orders = models.IntegerField(
        null=True, blank=True, help_text="Orders that one buyer may leave unpaid, closed ones included."
    )
    starts_at = models.DateTimeField(null=True, blank=True)
    ends_at = models.DateTimeField(null=True, blank=True)
    paused = models.BooleanField(default=False, db_default=False)
    listed = models.BooleanField(
        default=True, db_default=True, help_text="Unlisted, the item can be seen and bought only with the service key."
    )
    line = models.CharField(
        max_length=10, choices=Line, null=True, blank=True, help_text="A raffle is drawn when the sale starts."
    )
    requires_card = models.BooleanField(
        default=False, db_default=False, help_text="An order or entry must bring a saved card, which is then charged."
    )

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self.id}: {self.name}"

    @property
    def is_called_off(self) -> bool:
        """Whether it ended before it started, which only a raffle can."""
        return bool(self.starts_at and self.ends_at and self.ends_at <= self.starts_at)


class Drop(Sellable):
    """Items that share one limit per buyer, such as the sizes of a shoe. Its row is locked before theirs.

    It keeps the terms that it was last given, for the items that join it. A sale goes by the item's own row.
    """

    price = models.DecimalField(max_digits=14, decimal_places=2, null=True, blank=True)
    limit_per_user = models.IntegerField(
        null=True, blank=True, help_text="Units that one buyer may hold of all its items together."
    )
    limit_since = models.DateTimeField(
        db_default=Now(), editable=False, help_text="When the limit last changed or an item last joined."
    )

    class Meta:
        db_table = "drops"
        constraints = [models.CheckConstraint(condition=Q(limit_per_user__gt=0), name="drop_limit_positive")]


class Goods(Sellable):
    """An item on sale. Every unit ever stocked is in exactly one of `stock`, `frozen_stock` and `sold`."""

    sku = models.CharField(
        "SKU", max_length=limits.MAX_TEXT_LENGTH, null=True, blank=True, help_text="The shop's own code for it."
    )
    price = models.DecimalField(max_digits=14, decimal_places=2)
    stock = models.BigIntegerField(default=0, editable=False)
    frozen_stock = models.BigIntegerField(default=0, editable=False)
    sold = models.BigIntegerField(default=0, editable=False)
    limit_per_user = models.IntegerField(null=True, blank=True, help_text="Units that one buyer may hold.")
    # A number, as the API, files and forms give it. The database has the foreign key.
    drop_id = models.BigIntegerField(null=True, blank=True, help_text="The drop whose limit it shares.")
    sold_out_at = models.DateTimeField("first sold out", null=True, editable=False)

    # The line's state. It changes only under the item's lock, together with the entries.
    waiting = models.BigIntegerField(default=0, db_default=0, editable=False)
    smallest_entry = models.IntegerField(null=True, editable=False)  # The least quantity that a waiting entry wants.
    entries_in_draw = models.BigIntegerField(default=0, db_default=0, editable=False)
    # The drawn entries up to this position have it in their own row. See orders/line/places.py.
    placed_through = models.BigIntegerField(default=0, db_default=0, editable=False)
    entries_by_arrival = models.BigIntegerField(default=0, db_default=0, editable=False)

    # The draw, in the order in which its parts become known.
    draw_rule = models.CharField(
        max_length=10, choices=DrawRule, default=DrawRule.SEALED.value, db_default=DrawRule.SEALED.value, editable=False
    )
    secret_seed = models.CharField(max_length=64, null=True, editable=False)  # Show only `draw_seed`.
    entries_hash = models.CharField(max_length=64, null=True, editable=False)
    draw_round = models.BigIntegerField(null=True, editable=False)
    draw_beacon = models.CharField(max_length=96, null=True, editable=False)
    drawn_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        db_table = "goods"
        verbose_name = "item"
        permissions = [("restock_goods", "Can restock item"), ("pause_goods", "Can pause and resume item")]
        indexes = [
            models.Index(fields=["drop_id"], condition=Q(drop_id__isnull=False), name="goods_of_drop"),
            models.Index(fields=["line"], condition=Q(line__isnull=False), name="goods_with_line"),
        ]
        constraints = [
            models.CheckConstraint(condition=Q(stock__gte=0), name="stock_never_negative"),
            models.CheckConstraint(condition=Q(frozen_stock__gte=0), name="frozen_stock_never_negative"),
            models.CheckConstraint(condition=Q(sold__gte=0), name="sold_never_negative"),
            models.CheckConstraint(condition=Q(price__gt=0), name="price_positive"),
            models.CheckConstraint(condition=Q(shipping__gte=0), name="item_shipping_never_negative"),
            models.CheckConstraint(condition=Q(pay_within_seconds__gt=0), name="time_to_pay_positive"),
            models.UniqueConstraint(fields=["sku"], condition=Q(sku__isnull=False), name="one_item_per_sku"),
            models.CheckConstraint(condition=Q(limit_per_user__gt=0), name="limit_per_user_positive"),
            models.CheckConstraint(condition=Q(max_unpaid_orders__gt=0), name="max_unpaid_orders_positive"),
            models.CheckConstraint(  # A raffle that was called off ends before it starts.
                condition=Q(ends_at__gt=F("starts_at")) | Q(line=Line.RAFFLE.value, line__isnull=False),
                name="sale_ends_after_it_starts",
            ),
            models.CheckConstraint(condition=Q(line__in=Line.values), name="line_known"),
            models.CheckConstraint(
                condition=Q(waiting=0) | Q(waiting__gt=0, line__isnull=False), name="waiting_only_in_a_line"
            ),
            models.CheckConstraint(
                condition=~Q(line=Line.RAFFLE.value) | Q(starts_at__isnull=False, secret_seed__isnull=False),
                name="raffles_have_start_and_seed",
            ),
        ]

    @property
    def draw_commitment(self) -> str | None:
        return self.secret_seed and hashlib.sha256(self.secret_seed.encode()).hexdigest()

    @property
    def draw_seed(self) -> str | None:
        """None until the draw, so that nobody can work out how one more entry would change the order."""
        return self.secret_seed if self.drawn_at else None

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
    made_by = models.CharField(max_length=150, null=True, help_text="The operator, if it came from the admin.")
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        db_table = "stock_movement"
        constraints = [models.UniqueConstraint(fields=["goods", "idempotency_key"], name="one_movement_per_key")]

    def __str__(self) -> str:
        return f"{self.quantity:+} of item {self.goods_id}"
