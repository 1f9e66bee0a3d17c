from django.db import models
from django.db.models import Q

from common import limits
from orders.models.goods import Goods


class EntryStatus(models.IntegerChoices):
    """An entry leaves WAITING once, under its item's lock, and never changes again."""

    WAITING = 0, "waiting"
    SERVED = 1, "served"  # It got an order.
    PASSED = 2, "passed"  # A limit forbade the order when its turn came.
    CANCELLED = 3, "cancelled"
    ENDED = 4, "ended"  # The sale ended first.


_WAITING = Q(status=EntryStatus.WAITING.value)
_UNFINISHED = Q(finished_at__isnull=True)
_SERVED = Q(status=EntryStatus.SERVED.value)


class Entry(models.Model):
    """A standing request to buy, in an item's raffle or waiting list."""

    entry_id = models.UUIDField(primary_key=True)  # Made as an order number is.
    user_id = models.CharField(max_length=limits.MAX_USER_ID_LENGTH, db_collation="C")
    goods = models.ForeignKey(Goods, on_delete=models.PROTECT, db_constraint=False, db_index=False)
    quantity = models.IntegerField()
    status = models.SmallIntegerField(choices=EntryStatus, db_default=EntryStatus.WAITING.value)
    # The line is served by ascending turn. In a draw it is negative and comes from the seed, so it must never be
    # shown. Behind the draw it counts arrivals from 1. An entry that was cancelled before its draw has none.
    turn = models.BigIntegerField(null=True, editable=False)
    order_sn = models.UUIDField(null=True)
    reason = models.CharField(max_length=limits.MAX_TEXT_LENGTH, null=True)
    idempotency_key = models.CharField(max_length=limits.MAX_KEY_LENGTH, null=True, db_collation="C")
    created_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True)

    class Meta:
        db_table = "entries"
        verbose_name_plural = "entries"
        permissions = [("cancel_entry", "Can cancel entry")]
        indexes = [
            # By quantity first, so that finding who can take one unit never reads those who want two.
            models.Index(fields=["goods", "quantity", "turn"], condition=_WAITING, name="entries_waiting"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["goods", "turn"], name="one_entry_per_turn"),
            # Its condition means the same as that of `entries_waiting`, in other words. A query names one or the
            # other, so that statistics from before a sale cannot make the planner read a whole line for one buyer.
            models.UniqueConstraint(fields=["user_id", "goods"], condition=_UNFINISHED, name="one_waiting_entry"),
            # Also finds a buyer's entries, for lists.
            models.UniqueConstraint(fields=["user_id", "idempotency_key"], name="one_entry_per_key"),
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


class DrawMark(models.Model):
    """How many entries were drawn before a turn. A position is counted from the nearest mark, not from the head."""

    pk = models.CompositePrimaryKey("goods_id", "turn")
    goods_id = models.BigIntegerField()
    turn = models.BigIntegerField()
    entries_before = models.BigIntegerField()

    class Meta:
        db_table = "draw_mark"
        default_permissions = ()

    def __str__(self) -> str:
        return f"after {self.entries_before} entries for item {self.goods_id}"
