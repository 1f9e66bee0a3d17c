from django.db import models
from django.db.models import Q

from common import limits
from common.protocol.records import RefundStatus
from orders.models.order import Order
from orders.statuses import choices_of


class Adjustment(models.Model):
    """A refund, a return or a swap after the sale. It is written under its order's lock, and its units move at once."""

    order = models.ForeignKey(
        Order, models.PROTECT, related_name="adjustments", db_column="order_sn", db_constraint=False, db_index=False
    )
    number = models.SmallIntegerField(help_text="Counts from 1 in each order.")
    idempotency_key = models.CharField(max_length=limits.MAX_KEY_LENGTH, null=True, db_collation="C")
    refund = models.DecimalField(max_digits=18, decimal_places=2, null=True)
    paid_outside = models.BooleanField(db_default=False, help_text="The shop gave the money back by other means.")
    returns = models.JSONField(default=list, help_text="As the API shows them.")
    note = models.CharField(max_length=limits.MAX_TEXT_LENGTH, null=True)
    refund_status = models.CharField(max_length=10, choices=choices_of(RefundStatus), null=True)
    failure_reason = models.CharField(max_length=limits.MAX_TEXT_LENGTH, null=True)
    made_by = models.CharField(max_length=150, null=True, help_text="The operator, if it came from the admin.")
    created_at = models.DateTimeField()
    answered_at = models.DateTimeField(null=True, help_text="When payments last changed its refund's status.")

    class Meta:
        db_table = "adjustment"
        default_permissions = ()
        ordering = ["order_id", "number"]
        indexes = [
            models.Index(
                fields=["refund_status", "created_at"],
                condition=Q(refund_status__in=[RefundStatus.PENDING.value, RefundStatus.FAILED.value]),
                name="adjustments_not_refunded",
            )
        ]
        constraints = [
            models.UniqueConstraint(fields=["order", "number"], name="one_adjustment_per_number"),
            models.UniqueConstraint(fields=["order", "idempotency_key"], name="one_adjustment_per_key"),
            models.CheckConstraint(
                condition=Q(refund__isnull=True, refund_status__isnull=True, paid_outside=False)
                | Q(refund__isnull=False, refund__gt=0, refund_status__isnull=False),
                name="only_refunds_have_a_status",
            ),
        ]
