from decimal import Decimal

from django.db import models
from django.db.models import Case, F, Q, When

from common import limits
from orders.models.goods import Goods


class OrderStatus(models.IntegerChoices):
    """`orders/transitions.py` has every way from one to another."""

    PENDING = 0, "pending"  # Only the payment service's answer, or a cancel, moves it on.
    PAID = 1, "paid"
    PAY_FAILED = 2, "pay_failed"  # Holds its stock until the buyer pays again or close_at passes.
    CLOSED = 3, "closed"
    REVERSING = 4, "reversing"  # Only the payment service's answer moves it on.
    REFUNDED = 5, "refunded"
    AWAITING_BUYER = 6, "awaiting_buyer"  # At the provider's checkout. After close_at, payments is asked to decide.


FINAL = (OrderStatus.PAID, OrderStatus.CLOSED, OrderStatus.REFUNDED)
AWAITING_ANSWER = (OrderStatus.PENDING, OrderStatus.REVERSING)
# The orders whose refund can be tried again. Paying changes none of these columns, so its index costs a sale nothing.
REFUND_FAILED = Q(failure_reason__isnull=False) & (
    Q(side_status__in=[OrderStatus.REVERSING.value, OrderStatus.REFUNDED.value])
    | Q(side_status=OrderStatus.CLOSED.value, report_revision__gt=0)
)


class Order(models.Model):
    # A version 7 UUID: it begins with created_at, so the primary key also orders and bounds by time.
    order_sn = models.UUIDField(primary_key=True)
    user_id = models.CharField(max_length=limits.MAX_USER_ID_LENGTH, db_collation="C")
    # A foreign key would run a query for every order. Intake holds the item's lock, and items are never deleted.
    goods = models.ForeignKey(Goods, on_delete=models.PROTECT, db_constraint=False, db_index=False)
    quantity = models.IntegerField()
    amount = models.DecimalField(max_digits=18, decimal_places=2)
    status = models.SmallIntegerField(choices=OrderStatus, db_default=OrderStatus.PENDING.value)
    attempt = models.SmallIntegerField(db_default=1)
    version = models.SmallIntegerField(db_default=1, help_text="Rises with every change of status.")
    restock = models.BooleanField(db_default=False, help_text="Whether its refund puts the units back on sale.")
    idempotency_key = models.CharField(max_length=limits.MAX_KEY_LENGTH, null=True, db_collation="C")
    reference = models.CharField(max_length=limits.MAX_TEXT_LENGTH, null=True)
    failure_reason = models.CharField(max_length=limits.MAX_TEXT_LENGTH, null=True)
    payment_ref = models.CharField(max_length=limits.MAX_TEXT_LENGTH, null=True)
    payment_url = models.TextField(null=True, help_text="Until the buyer has acted, or their time is up.")
    refunded_amount = models.DecimalField(
        max_digits=18, decimal_places=2, null=True, help_text="As payments reported it. Empty, it follows the status."
    )
    disputed = models.BooleanField(db_default=False)
    report_revision = models.IntegerField(db_default=0, help_text="Of the latest report on its refunds and disputes.")
    refund_retries = models.SmallIntegerField(db_default=0)
    shared_message_id = models.BigIntegerField(
        null=True, help_text="The outbox row of its first pay request, if shared."
    )
    created_at = models.DateTimeField()
    close_at = models.DateTimeField(null=True)
    paid_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    # The status, unless that is pending or paid. With this indexed in place of the status, paying an order
    # changes no indexed column, and PostgreSQL updates it without touching an index.
    side_status = models.GeneratedField(
        expression=Case(When(status__gt=OrderStatus.PAID.value, then=F("status"))),
        output_field=models.SmallIntegerField(null=True),
        db_persist=True,
    )

    class Meta:
        db_table = "orders"
        permissions = [
            ("replay_order", "Can replay order"),
            ("cancel_order", "Can cancel order"),
            ("refund_order", "Can refund order"),
        ]
        indexes = [
            # Read by the sweep, and by lists filtered by status.
            models.Index(
                fields=["side_status", "order_sn"],
                condition=Q(side_status__isnull=False),
                name="orders_side_status",
            ),
            # Read by `?reference=` and the admin's search. An order without a reference has no entry.
            models.Index(fields=["reference"], condition=Q(reference__isnull=False), name="orders_reference"),
            models.Index(fields=["order_sn"], condition=REFUND_FAILED, name="orders_refund_failed"),
        ]
        constraints = [
            # Also finds a buyer's orders, for limits and lists.
            models.UniqueConstraint(fields=["user_id", "idempotency_key"], name="one_order_per_key"),
            models.CheckConstraint(condition=Q(quantity__gt=0, amount__gt=0), name="order_is_for_something"),
            models.CheckConstraint(condition=Q(status__in=OrderStatus.values), name="order_status_known"),
            models.CheckConstraint(
                condition=Q(status__in=[status.value for status in FINAL], finished_at__isnull=False)
                | (~Q(status__in=[status.value for status in FINAL]) & Q(finished_at__isnull=True)),
                name="final_orders_have_finished_at",
            ),
            models.CheckConstraint(
                condition=~Q(status=OrderStatus.PAID.value) | Q(paid_at__isnull=False),
                name="paid_orders_have_paid_at",
            ),
            models.CheckConstraint(
                condition=~Q(status=OrderStatus.PAY_FAILED.value) | Q(close_at__isnull=False),
                name="declined_orders_have_close_at",
            ),
            models.CheckConstraint(
                condition=~Q(status=OrderStatus.AWAITING_BUYER.value) | Q(close_at__isnull=False),
                name="orders_at_checkout_have_close_at",
            ),
        ]

    def __str__(self) -> str:
        return str(self.order_sn)

    @property
    def refunded(self) -> Decimal:
        """The API's `refundedAmount`."""
        if self.refunded_amount is not None:
            return self.refunded_amount
        return self.amount if self.status == OrderStatus.REFUNDED else Decimal("0.00")


def in_status(status: int) -> Q:
    """A filter by status that uses an index where there is one."""
    return Q(side_status=status) if status > OrderStatus.PAID else Q(status=status)
