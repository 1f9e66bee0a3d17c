from django.db import models

from common import limits
from orders.models.order import Order


class Adjustment(models.Model):
    """A refund, return, swap or correction. It is written under its order's lock, and its units move at once.

    Its money is the order's `Refund` with its number.
    """

    order = models.ForeignKey(
        Order, models.PROTECT, related_name="adjustments", db_column="order_sn", db_constraint=False, db_index=False
    )
    number = models.SmallIntegerField(help_text="Counts from 1 in each order.")
    idempotency_key = models.CharField(max_length=limits.MAX_KEY_LENGTH, null=True, db_collation="C")
    returns = models.JSONField(default=list, help_text="As the API shows them.")
    corrected = models.JSONField(db_default=[], help_text="Which of `shipTo` and `metadata` it replaced.")
    correction_digest = models.CharField(max_length=64, null=True, help_text="Tells a repeat, and copies no address.")
    note = models.CharField(max_length=limits.MAX_TEXT_LENGTH, null=True)
    made_by = models.CharField(max_length=150, null=True, help_text="The operator, if it came from the admin.")
    created_at = models.DateTimeField()

    class Meta:
        db_table = "adjustment"
        default_permissions = ()
        ordering = ["order_id", "number"]
        indexes = [models.Index(fields=["created_at"], name="adjustments_by_time")]
        constraints = [
            models.UniqueConstraint(fields=["order", "number"], name="one_adjustment_per_number"),
            models.UniqueConstraint(fields=["order", "idempotency_key"], name="one_adjustment_per_key"),
        ]
