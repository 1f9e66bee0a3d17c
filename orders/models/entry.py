from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from common import limits
from orders.models.goods import Goods


class EntryStatus(models.IntegerChoices):
    """An entry changes under its item's lock. Only one that was cancelled before its raffle closed waits again."""

    WAITING = 0, "waiting"
    SERVED = 1, "served"  # It got an order.
    PASSED = 2, "passed"  # A limit forbade the order when its turn came.
    CANCELLED = 3, "cancelled"
    ENDED = 4, "ended"  # The sale ended first.


class CancelledBy(models.TextChoices):
    BUYER = "buyer"
    SHOP = "shop"  # With the service key.
    STAFF = "staff"  # In the admin.


_WAITING = Q(status=EntryStatus.WAITING.value)
_UNFINISHED = Q(finished_at__isnull=True)
_SERVED = Q(status=EntryStatus.SERVED.value)
_WITHDRAWN = Q(status=EntryStatus.CANCELLED.value, in_draw=False, position__isnull=True)


class Entry(models.Model):
    """A standing request to buy, in an item's raffle or waiting list."""

    entry_id = models.UUIDField(primary_key=True)  # Made as an order number is.
    user_id = models.CharField(max_length=limits.MAX_USER_ID_LENGTH, db_collation="C")
    goods = models.ForeignKey(Goods, on_delete=models.PROTECT, db_constraint=False, db_index=False)
    quantity = models.IntegerField()
    status = models.SmallIntegerField(choices=EntryStatus, db_default=EntryStatus.WAITING.value)
    version = models.IntegerField(db_default=1)  # Rises when its status changes or its buyer is barred.

    # Its order costs no more than these. `shipping` is null if nothing ships.
    price = models.DecimalField(max_digits=14, decimal_places=2)
    shipping = models.DecimalField(max_digits=14, decimal_places=2, null=True)
    # Whether the shop gave each, so that the item's does not count.
    price_is_fixed = models.BooleanField(db_default=False)
    shipping_is_fixed = models.BooleanField(db_default=False)
    reference = models.CharField(max_length=limits.MAX_TEXT_LENGTH, null=True)
    ship_to = models.JSONField(null=True)
    metadata = models.JSONField(null=True)
    card_id = models.UUIDField(null=True)  # The saved card that its order is charged to.
    identities = ArrayField(models.UUIDField(), null=True)  # Hashes. See orders/line/identities.py.

    in_draw = models.BooleanField(db_default=False)  # It was waiting when its raffle closed, or will be.
    position = models.BigIntegerField(null=True)  # Deep in a draw it is not stored yet: read `places.POSITION`.
    order_sn = models.UUIDField(null=True)
    reason = models.CharField(max_length=limits.MAX_TEXT_LENGTH, null=True)
    cancelled_by = models.CharField(max_length=10, choices=CancelledBy, null=True)
    cancelled_by_name = models.CharField(max_length=150, null=True)  # The member of staff. Buyers never see it.
    barred = models.BooleanField(db_default=False)  # Its buyer cannot enter this item, or its drop, again.
    created_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True)

    class Meta:
        db_table = "entries"
        verbose_name_plural = "entries"
        permissions = [("cancel_entry", "Can cancel entry"), ("export_entry", "Can export entries")]
        indexes = [
            # By quantity first, so that finding who can take one unit never reads those who want two.
            models.Index(fields=["goods", "quantity", "position"], condition=_WAITING, name="entries_waiting"),
            models.Index(fields=["user_id"], name="entries_of_buyer"),
            # The few that matter when their buyer enters again, however long that buyer's history is.
            models.Index(fields=["user_id"], condition=_WITHDRAWN | Q(barred=True), name="entries_withdrawn_or_barred"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["goods", "position"], name="one_entry_per_position"),
            # Its condition means the same as that of `entries_waiting`, in other words. A query names one or the
            # other, so that statistics from before a sale cannot make the planner read a whole line for one buyer.
            models.UniqueConstraint(fields=["user_id", "goods"], condition=_UNFINISHED, name="one_waiting_entry"),
            models.CheckConstraint(condition=Q(quantity__gt=0), name="entry_is_for_something"),
            models.CheckConstraint(condition=Q(status__in=EntryStatus.values), name="entry_status_known"),
            models.CheckConstraint(
                condition=(_WAITING & _UNFINISHED) | (~_WAITING & ~_UNFINISHED), name="only_waiting_entries_are_open"
            ),
            models.CheckConstraint(
                condition=(_SERVED & Q(order_sn__isnull=False)) | (~_SERVED & Q(order_sn__isnull=True)),
                name="served_entries_have_an_order",
            ),
        ]

    def __str__(self) -> str:
        return str(self.entry_id)


class EntryKey(models.Model):
    """An Idempotency-Key, and the entry that answered it. Asking again with a new key gives an entry a second one."""

    pk = models.CompositePrimaryKey("user_id", "key")
    user_id = models.CharField(max_length=limits.MAX_USER_ID_LENGTH, db_collation="C")
    key = models.CharField(max_length=limits.MAX_KEY_LENGTH, db_collation="C")
    entry_id = models.UUIDField()
    request = models.TextField()  # Its `EntryRequest.fingerprint`.

    class Meta:
        db_table = "entry_key"
        default_permissions = ()


class EntryIdentity(models.Model):
    """The hash of a card or of an identity, and the entry that took it last."""

    hash = models.UUIDField(primary_key=True)
    entry_id = models.UUIDField()

    class Meta:
        db_table = "entry_identity"
        default_permissions = ()


class DrawnOrder(models.Model):
    """Up to 100 consecutive entries of a draw. It is written with the draw and never changes."""

    pk = models.CompositePrimaryKey("goods_id", "first_position")
    goods_id = models.BigIntegerField()
    first_position = models.BigIntegerField()
    first_key = models.BinaryField()  # The SHA-256 by which the first of them was sorted.
    entry_ids = ArrayField(models.UUIDField())

    class Meta:
        db_table = "drawn_order"
        default_permissions = ()
        indexes = [models.Index(fields=["goods_id", "first_key"], name="drawn_order_by_key")]
