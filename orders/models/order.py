from datetime import timedelta
from decimal import Decimal

from django.db import models
from django.db.models import Case, F, Q, When
from django.db.models.expressions import RawSQL
from django.db.models.lookups import Range

from common import limits
from common.protocol.records import DisputeStatus
from common.protocol.refunds import NO_MONEY
from orders.line_items import LineItem, has_item, of_order
from orders.models.goods import Goods
from orders.statuses import OrderStatus as OrderStatus

FINAL = (OrderStatus.PAID, OrderStatus.CLOSED, OrderStatus.REFUNDED)
AWAITING_ANSWER = (OrderStatus.PENDING, OrderStatus.REVERSING)
PAID_PROMPTLY = timedelta(hours=1)  # After the order was placed.

DISPUTED = Q(dispute__in=[DisputeStatus.OPEN.value, DisputeStatus.LOST.value])
REFUND_IS_OWED = Q(refund_owed__isnull=False)

# Over the order `o`. `Order.refunded` and `Order.net_amount` say the same in Python.
REFUNDED_AMOUNT_SQL = "coalesce(o.refunded_amount, 0.00)"
NET_AMOUNT_SQL = f"""coalesce(o.stray_amount, 0) + CASE
    WHEN o.paid_at IS NOT NULL AND o.status = {OrderStatus.CLOSED} THEN 0.00
    WHEN o.paid_at IS NOT NULL OR o.charged_while_unpaid OR o.refunded_amount IS NOT NULL
    THEN o.amount - {REFUNDED_AMOUNT_SQL} - coalesce(o.disputed_amount, 0) ELSE 0.00 END"""


def _money(help_text: str) -> "models.DecimalField[Decimal | None, Decimal | None]":
    return models.DecimalField(max_digits=18, decimal_places=2, null=True, help_text=help_text)


class ItemName(models.Model):
    """A name under which an item was ordered. It never changes, and all orders with that name share it."""

    id = models.BigIntegerField(primary_key=True)
    name = models.CharField(max_length=limits.MAX_TEXT_LENGTH)

    class Meta:
        db_table = "item_name"
        default_permissions = ()


class Order(models.Model):
    # A version 7 UUID: it begins with created_at, so the primary key also orders and bounds by time.
    order_sn = models.UUIDField(primary_key=True)
    user_id = models.CharField(max_length=limits.MAX_USER_ID_LENGTH, db_collation="C")
    # A foreign key would run a query for every order. Intake holds the item's lock, and items are never deleted.
    goods = models.ForeignKey(Goods, on_delete=models.PROTECT, null=True, db_constraint=False, db_index=False)
    quantity = models.IntegerField(null=True, help_text="Like the item, empty if there are several line items.")
    # Read these five through `line_items`.
    sku = models.TextField(null=True)
    item_name = models.ForeignKey(ItemName, models.DO_NOTHING, null=True, db_constraint=False, db_index=False)
    price = models.DecimalField(max_digits=14, decimal_places=2, null=True)
    price_is_given = models.BooleanField(null=True)
    stored_line_items = models.JSONField(null=True)
    shipping = models.DecimalField(max_digits=14, decimal_places=2, null=True, help_text="Empty if nothing ships.")
    ship_to = models.JSONField(null=True)
    metadata = models.JSONField(null=True)
    amount = models.DecimalField(max_digits=18, decimal_places=2)
    status = models.SmallIntegerField(choices=OrderStatus, db_default=OrderStatus.PENDING.value)
    # Each update copies the status here, so that its RETURNING can tell which edge the order took.
    previous_status = models.SmallIntegerField(null=True)
    attempt = models.SmallIntegerField(db_default=1)
    version = models.SmallIntegerField(db_default=1, help_text="Rises with every change that the API shows.")
    restock = models.BooleanField(db_default=False, help_text="Whether its refund puts the units back on sale.")
    idempotency_key = models.CharField(max_length=limits.MAX_KEY_LENGTH, null=True, db_collation="C")
    reference = models.CharField(max_length=limits.MAX_TEXT_LENGTH, null=True)
    failure_reason = models.CharField(max_length=limits.MAX_TEXT_LENGTH, null=True)
    card_id = models.UUIDField(null=True, help_text="The saved card of its first attempt.")
    payment_ref = models.CharField(max_length=limits.MAX_TEXT_LENGTH, null=True)
    payment_url = models.TextField(null=True, help_text="Until the buyer has acted, or their time is up.")
    # `after_sale.refunds` works these out from the order's refunds, so that a page of orders need not read those.
    refunded_amount = _money("Empty until payments has said anything of its payment's refunds or disputes.")
    refund_pending = _money("On its way back.")
    refund_owed = _money("Of failed refunds that no later one has made good.")
    refund_problem = models.TextField(null=True, help_text="The API shows it in place of the failure reason.")
    charged_while_unpaid = models.BooleanField(
        db_default=False, help_text="Money arrived without making it paid, as after a cancel."
    )
    dispute = models.CharField(max_length=10, choices=[(each.value, each.value) for each in DisputeStatus], null=True)
    disputed_amount = _money("What disputes have taken and not given back.")
    stray_amount = _money("Paid on the pages of declined attempts, and not yet given back.")
    report_revision = models.IntegerField(db_default=0, help_text="Of the latest report on its refunds and disputes.")
    shared_message_id = models.BigIntegerField(
        null=True, help_text="The outbox row of its first pay request, if shared."
    )
    created_at = models.DateTimeField()
    close_at = models.DateTimeField(null=True)
    paid_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    withdrawn_at = models.DateTimeField(
        null=True, help_text="When it stopped being paid, and so should not be shipped."
    )
    # Empty if its number tells roughly when it was paid. So in a sale, paying an order touches no index.
    paid_late_at = models.GeneratedField(
        expression=Case(
            When(~Q(Range(F("paid_at") - F("created_at"), (timedelta(0), PAID_PROMPTLY))), then=F("paid_at"))
        ),
        output_field=models.DateTimeField(null=True),
        db_persist=True,
    )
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
            ("adjust_order", "Can adjust order"),
            ("export_order", "Can export orders"),
            ("view_address", "Can see addresses"),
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
            models.Index(fields=["order_sn"], condition=REFUND_IS_OWED, name="orders_refund_owed"),
            # Read by the warehouse's exports.
            models.Index(fields=["paid_late_at"], condition=Q(paid_late_at__isnull=False), name="orders_paid_late"),
            models.Index(fields=["withdrawn_at"], condition=Q(withdrawn_at__isnull=False), name="orders_withdrawn"),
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
        return self.refunded_amount or NO_MONEY

    @property
    def net_amount(self) -> Decimal:
        """The money that the shop holds now. A dispute after a refund can take it below zero."""
        is_charged = self.paid_at or self.charged_while_unpaid or self.refunded_amount is not None
        if not is_charged or (self.paid_at and self.status == OrderStatus.CLOSED):  # Then its refund found no charge.
            return self.stray_amount or NO_MONEY
        return self.amount - self.refunded - (self.disputed_amount or 0) + (self.stray_amount or 0)

    @property
    def unrefunded(self) -> Decimal:
        """What the shop holds and is not already giving back."""
        return max(NO_MONEY, self.net_amount - (self.refund_pending or 0))

    @property
    def refundable(self) -> Decimal:
        """The most that an adjustment may refund. Unless the order is paid, that is only what its buyer is owed."""
        return self.unrefunded if self.status == OrderStatus.PAID else self.refund_owed or NO_MONEY

    @property
    def line_items(self) -> list[LineItem]:
        """As the API shows them."""
        return [line_item for line_item in self.all_line_items if line_item.quantity]

    @property
    def all_line_items(self) -> list[LineItem]:
        """With those whose units were all swapped for another item."""
        return of_order(self)


def with_item(goods_id: int) -> Q:
    """The orders that have this item among their line items. No index serves it."""
    return Q(RawSQL(has_item("orders", "%s"), [goods_id] * 2, models.BooleanField()))


def in_status(status: int) -> Q:
    """A filter by status that uses an index where there is one."""
    return Q(side_status=status) if status > OrderStatus.PAID else Q(status=status)
